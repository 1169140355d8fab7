import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press, sign_in
from tests.pages.browser.test_accessibility import violations_of
from tests.pages.visitors import portal_link
from tests.support.api import Customer


@pytest.fixture
def test(stack):
    api = stack.api.new_environment()
    yield api
    stack.api.delete(f"/v1/environments/{api.environment}")


def test_one_customers_test_and_live_portals_work_side_by_side(new_page, customer, test, sink):
    first, twin = new_page(), Customer(test, customer.id)
    tabs = {customer: first, twin: first.context.new_page()}
    for who, tab in tabs.items():
        tab.goto(portal_link(who))
    for who, tab in tabs.items():
        url = sink.hook().url
        follow(tab, "Add an endpoint")
        tab.get_by_label("URL").fill(url)
        press(tab, "Add endpoint")
        expect(tab.get_by_text("Endpoint added")).to_be_visible()
        assert [each["url"] for each in who.api.every("/v1/endpoints", customer=who.id)] == [url]
        expect(tab.locator("#environment")).to_have_count(int(who is twin))


@pytest.mark.slow
def test_the_console_switches_and_each_tab_keeps_its_environment(new_page, stack, customer, test):
    Customer(test, "only-here").emit(references=["Заказ-5150"])
    page = new_page()
    page.add_init_script(Axe().axe_script)
    sign_in(page, stack, "admin")
    follow(page, "Customers")
    page.get_by_role("navigation", name="Environment").get_by_role("link", name=test.environment).click()
    expect(page.get_by_role("link", name="only-here").first).to_be_visible()
    assert violations_of(page) == []

    other = page.context.new_page()
    other.goto(f"{stack.url}/staff/search?q=Заказ-5150")
    expect(other.locator("#environment")).to_have_count(0)
    follow(page, "Events")
    expect(page.locator("#environment")).to_contain_text(test.environment)
    follow(other, f"Search in {test.environment}")
    expect(other.locator("#environment")).to_be_visible()
    assert "/customers/only-here/events/" in other.url
    follow(page, "Environments")
    assert violations_of(page) == []
