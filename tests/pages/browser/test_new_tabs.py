"""Links that leave the portal's frame: into a new tab, or copied to someone else."""

import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import follow
from tests.pages.browser.test_framing import framed
from tests.pages.visitors import portal_link

OFFER = "Open your webhooks again"


@pytest.mark.slow
def test_a_link_copied_from_the_frame_signs_nobody_in(new_page, product_url, customer, sink):
    customer.endpoint(hook := sink.hook())
    frame = framed(new_page(), product_url, portal_link(customer, actor="ann"))
    copied = frame.get_by_role("link", name="Deliveries", exact=True).evaluate("link => link.href")
    stranger = new_page()
    assert stranger.goto(copied).status == 401
    assert stranger.context.cookies() == []
    expect(stranger.locator("body")).not_to_contain_text(hook.url)


@pytest.mark.slow
def test_a_new_tab_and_an_ended_session_lead_back_to_the_product(new_page, product_url, customer):
    back, page = f"{product_url}/webhooks?about:blank", new_page()
    frame = framed(page, product_url, portal_link(customer, return_url=back))
    frame.get_by_role("searchbox").fill("order-1")
    frame.get_by_role("searchbox").press("Enter")
    frame.wait_for_url("**/search?*")
    with page.context.expect_page() as opened:
        frame.get_by_role("link", name="Deliveries", exact=True).click(button="middle")
    expect(opened.value.get_by_role("heading")).to_have_text("Open the portal again")
    follow(opened.value, OFFER)
    opened.value.wait_for_url(back)

    page.bring_to_front()
    customer.api.delete(f"/v1/customers/{customer.id}/portal-links")
    follow(frame, "Events")
    expect(frame.get_by_role("heading", name="This link has expired")).to_be_visible()
    follow(frame, OFFER)
    page.wait_for_url(back)


@pytest.mark.slow
def test_a_download_from_the_frame_needs_no_new_tab(new_page, product_url, customer, sink):
    customer.endpoint(sink.hook())
    event, page = customer.emit(), new_page()
    frame = framed(page, product_url, portal_link(customer))
    follow(frame, "Deliveries")
    with page.expect_download() as started:
        frame.get_by_role("link", name="CSV").click()
    assert event["id"] in started.value.path().read_text()
