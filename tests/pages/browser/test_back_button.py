"""After Back, a form shows what the list or the button below it was made for."""

import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import press
from tests.pages.visitors import portal_link

pytestmark = pytest.mark.slow


def opened(new_page, customer, sink, path):
    customer.endpoint(sink.hook(404))
    for each in ("invoice.paid", "order.paid", "order.paid"):
        customer.emit(each)
    customer.settle()
    page = new_page()
    page.goto(portal_link(customer))
    page.goto(page.url + path)
    return page


def test_recover_and_its_button_agree_after_back(new_page, customer, sink):
    page = opened(new_page, customer, sink, "recover")
    types, everything = (
        page.get_by_label("Event types"),
        page.get_by_role("button", name="Recover 3 deliveries"),
    )
    types.fill("invoice.*")
    expect(everything).to_be_hidden()
    press(page, "Count again")
    expect(page.get_by_role("button", name="Recover 1 delivery")).to_be_visible()
    expect(page.locator("#confirm")).to_contain_text("deliveries of invoice.*")
    page.go_back()
    expect(everything).to_be_visible()
    assert types.input_value() == ""

    # Playwright turns the back-forward cache off, so this is how that would bring the page back.
    types.fill("invoice.*")
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    expect(everything).to_be_visible()
    assert types.input_value() == ""


def test_the_log_and_its_filters_agree_after_back(new_page, customer, sink):
    page = opened(new_page, customer, sink, "deliveries")
    page.get_by_label("Event type").fill("invoice.paid")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(3)
    assert page.get_by_label("Event type").input_value() == ""
