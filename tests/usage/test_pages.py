from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from dispatcher.common import clock
from tests.pages.browser.steps import chromium, follow, sign_in
from tests.pages.browser.test_accessibility import Axe, violations_of
from tests.pages.visitors import Visitor, link, portal_link, staff_visitor, words
from tests.support.api import Customer
from tests.usage.steps import record, sum_all


@pytest.fixture
def used(idle):
    """An environment in which acme has 3 recent events and 1,000 old ones, and globex has 20."""
    api, today = idle.api.new_environment(), clock.now().date()
    Customer(api, "acme").emit_many(3)
    Customer(api, "globex").emit_many(20, type="order.placed")
    record(idle, [(f"{api.environment}~acme", "old.type", today - timedelta(days=100), 1000)])
    sum_all(idle)
    return api


def test_the_console_ranks_one_environments_customers_and_types(idle, used):
    idle.customer().emit()
    staff, path = staff_visitor(idle, "viewer"), f"/staff/~{used.environment}/usage"
    recent, year = words(staff.get(path)), words(page := staff.get(path, period="12-months"))
    assert ("Events 23 " in recent, "old.type" in recent, "Events 1,023 " in year) == (True, False, True)
    assert recent.index("globex 20") < recent.index("acme 3")
    assert year.index("acme 1,003") < year.index("globex 20") < year.index("old.type 1,000")
    assert '"acme","old.type","1000"' in staff.get(link(page, "Export CSV")).text
    theirs = words(staff.get(link(page, "acme")))
    assert ("Events 1,003 " in theirs, "order.placed" in theirs) == (True, False)
    staff.get(path, expect=422, period="ever")


def test_the_portal_shows_the_customers_own(idle, used):
    portal = Visitor(idle)
    portal.open(portal_link(Customer(used, "acme")))
    page = portal.get("usage", period="12-months")
    assert ("Events 1,003 " in words(page), "Top customers" in words(page)) == (True, False)
    file = portal.get(link(page, "Export CSV")).text
    assert ("old.type" in file, "order.placed" in file) == (True, False)


def test_a_period_without_usage_offers_a_longer_one(idle):
    portal = Visitor(idle)
    portal.open(portal_link(idle.customer()))
    for period in ("30-days", "this-month", "last-month"):
        assert "No usage in this period" in words(page := portal.get("usage", period=period))
    assert "See the last" not in words(portal.get(link(page, "See the last 12 months")))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_in_chromium(idle, used):
    with sync_playwright() as playwright, chromium(playwright) as browser:
        page = browser.new_page()
        page.add_init_script(Axe().axe_script)
        sign_in(page, idle, "viewer")
        page.goto(f"{idle.url}/staff/~{used.environment}/usage")
        expect(page.get_by_role("img", name="23 events from")).to_be_visible()
        follow(page, "12 months")
        expect(page.get_by_role("img", name="1,023 events from")).to_be_visible()
        assert violations_of(page) == []
        follow(page, "acme")
        page.wait_for_url("**/customers/acme/usage?period=12-months")
        with page.expect_download() as started:
            follow(page, "Export CSV")
        assert '"old.type","1000"' in started.value.path().read_text()
