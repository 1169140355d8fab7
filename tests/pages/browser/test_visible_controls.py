"""Controls stay in sight: on a phone, and in a frame that is as high as its page."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press, sign_in
from tests.pages.browser.test_framing import framed
from tests.pages.visitors import portal_link
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

PHONE, DESKTOP = {"width": 375, "height": 667}, {"width": 1100, "height": 700}


def expect_every_tab_in_sight(page, count):
    tabs = page.locator("header nav a")
    expect(tabs).to_have_count(count)
    for tab in tabs.all():
        expect(tab).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_every_tab_is_in_sight_on_a_phone(new_page, sink, tmp_path):
    # The portal has Settings only with a mail server. With no worker, nothing is sent to it.
    mail = {
        "DISPATCHER_SMTP_URL": f"smtp://{urlsplit(sink.hook().url).netloc}",
        "DISPATCHER_MAIL_FROM": "a@example.com",
    }
    with Stack(f"sqlite:///{tmp_path}/test.db", tmp_path, workers=0, **mail) as stack:
        page, customer = new_page(viewport={"width": 320, "height": 667}, is_mobile=True), stack.customer()
        stack.api.call("PUT", f"/v1/customers/{customer.id}", {"name": "Müller & Söhne Großhandel GmbH " * 2})
        for hide_header in (False, True):
            page.goto(portal_link(customer, hide_header=hide_header))
            expect_every_tab_in_sight(page, 8)
        sign_in(page, stack, "admin")
        page.goto(f"{page.url}customers/{customer.id}/")
        expect_every_tab_in_sight(page, 17)


def fitted_frame(page, product_url, stack, link):
    frame = framed(page, product_url, link)
    page.add_style_tag(content="iframe { width: 100%; border: 0; margin-block: 200px }")
    page.add_script_tag(url=f"{stack.url}/static/embed.js")
    return frame


def wait_until_long(frame):
    frame.wait_for_function(
        "() => innerHeight > 2000"
        " && innerHeight === Math.ceil(document.documentElement.getBoundingClientRect().height)"
    )


@pytest.fixture
def long_log(customer, sink):
    customer.endpoint(sink.hook(404))
    customer.emit_many(50)
    customer.settle()


@pytest.mark.usefixtures("long_log")
@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_the_actions_are_in_sight_of_any_ticked_row(new_page, product_url, stack, customer, viewport):
    page = new_page(viewport=viewport)
    frame = fitted_frame(page, product_url, stack, portal_link(customer))
    follow(frame, "Deliveries")
    wait_until_long(frame)
    for row in (0, 49, 25):
        box = frame.locator("[name=delivery]").nth(row)
        box.evaluate("box => box.scrollIntoView({block: 'center'})")
        box.check()
        for name in ("Resend selected", "Dismiss selected"):
            expect(frame.get_by_role("button", name=name)).to_be_in_viewport(ratio=0.99)
        expect(box).to_be_in_viewport()
    press(frame, "Resend selected")
    expect(frame.get_by_role("heading", name="Resend 3 deliveries?")).to_be_in_viewport()


@pytest.mark.usefixtures("long_log")
def test_a_disabled_button_says_why_beside_itself(new_page, product_url, stack, customer):
    page = new_page(viewport=PHONE)
    frame = fitted_frame(page, product_url, stack, portal_link(customer, read_only=True))
    follow(frame, "Deliveries")
    wait_until_long(frame)
    frame.get_by_role("button", name="Recover…").focus()
    expect(frame.locator(".why:visible")).to_be_in_viewport(ratio=0.99)
