import pytest

from tests.pages.browser.steps import sign_in

pytestmark = pytest.mark.slow


def test_an_address_stays_on_one_line(new_page, stack, customer, sink):
    customer.change(customer.endpoint(sink.hook()), description="A long description. " * 20)
    page = new_page()
    email = sign_in(page, stack, "viewer")
    page.goto(f"{stack.url}/staff/audit-log")
    shown = page.locator("tbody a", has_text=email)
    for width in (360, 1000):
        page.set_viewport_size({"width": width, "height": 800})
        assert set(shown.evaluate_all("links => links.map(each => each.getClientRects().length)")) == {1}
