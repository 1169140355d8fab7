import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import press
from tests.pages.visitors import portal_link


@pytest.mark.slow
def test_pages_and_filters_follow_the_browsers_zone_until_utc_is_chosen(new_page, stack, customer):
    page = new_page(timezone_id="Asia/Tokyo")
    page.goto(portal_link(customer))
    expect(page.locator("footer")).to_contain_text("Times are in Asia/Tokyo.")
    page.goto(f"{stack.url}/portal/{customer.id}/events")
    page.get_by_label("From (Asia/Tokyo)").fill("2026-03-01T09:30")
    press(page, "Filter")
    page.wait_for_url("**/events?since=2026-03-01T09%3A30%3A00%2B09%3A00")
    press(page, "Show UTC")
    expect(page.get_by_label("From (UTC)")).to_have_value("2026-03-01T00:30")
    press(page, "Show Asia/Tokyo")
    expect(page.get_by_label("From (Asia/Tokyo)")).to_have_value("2026-03-01T09:30")


@pytest.mark.slow
def test_a_frame_on_another_site_follows_it_too(new_page, customer, product_url):
    page = new_page(timezone_id="America/Sao_Paulo")
    page.goto(f"{product_url}/?{portal_link(customer)}")
    expect(page.frame_locator("iframe").locator("footer")).to_contain_text("Times are in America/Sao_Paulo.")
