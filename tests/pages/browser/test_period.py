import pytest
from playwright.sync_api import expect

from dispatcher.common import clock
from tests.pages.browser.steps import press
from tests.pages.visitors import portal_link

pytestmark = pytest.mark.slow


def test_the_last_choice_of_time_or_from_is_shown_and_applied(new_page, stack, customer, sink):
    customer.endpoint(sink.hook())
    customer.emit()
    page, tomorrow = new_page(timezone_id="UTC"), f"{clock.after(86400):%Y-%m-%dT%H:%M}"
    page.goto(portal_link(customer))
    page.goto(f"{stack.url}/portal/{customer.id}/deliveries?within=week")
    period, start = page.locator("[name=within]"), page.get_by_label("From (UTC)")

    def shows(chosen, since, rows):
        expect(period.locator(":checked")).to_have_text(chosen)
        expect(start).to_have_value(since)
        expect(page.locator("tr[id^=dlv_]")).to_have_count(rows)

    page.get_by_text("More filters").click()
    start.fill(tomorrow)
    shows("Custom", tomorrow, 1)
    press(page, "Filter")
    page.wait_for_url("**/deliveries?since=*")
    shows("Custom", tomorrow, 0)

    period.select_option(label="Last 7 days")
    shows("Last 7 days", "", 0)
    press(page, "Filter")
    page.wait_for_url("**/deliveries?within=week")
    shows("Last 7 days", "", 1)

    page.go_back()
    shows("Custom", tomorrow, 0)
    start.fill("")
    shows("Any", "", 0)
