"""A customer upgrades in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.integration import ONE_DATABASE
from tests.pages.browser.steps import follow, press
from tests.pages.visitors import portal_link
from tests.versions.invoices import SHAPES, V10, describe, shape_in


@ONE_DATABASE
@pytest.mark.slow
def test_a_customer_compares_tests_upgrades_and_goes_back_on_a_phone(new_page, customer, api, sink):
    endpoint = customer.endpoint(hook := sink.hook())
    describe(api)
    page = new_page(viewport={"width": 375, "height": 700})
    page.goto(portal_link(customer))
    follow(page, hook.url)
    follow(page, "See what is new")
    expect(page.get_by_role("row").filter(has_text="amount")).to_contain_text("Removed")
    page.get_by_label("Compare with").select_option("v10")
    press(page, "Compare")
    expect(page.get_by_role("heading", name="What differs in version v10")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    press(page, "Send a test in version v10")
    expect(page.get_by_role("heading", name="Payload in version v10")).to_be_visible()
    assert (shape_in(hook.wait()[0].json), customer.reread(endpoint)["version"]) == (("v10", V10), None)
    page.go_back()
    press(page, "Upgrade to version v10")
    expect(page.get_by_role("status")).to_contain_text("Version changed")
    customer.emit(**SHAPES)
    assert shape_in(hook.wait(2)[1].json) == ("v10", V10)

    page.get_by_label("Compare with").select_option(label="The oldest version")
    press(page, "Compare")
    press(page, "Go back to the oldest version")
    expect(page.get_by_role("main")).to_contain_text("is on the oldest version")
    assert customer.reread(endpoint)["version"] is None
