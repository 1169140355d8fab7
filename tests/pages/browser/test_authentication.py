from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import press
from tests.pages.visitors import portal_link

pytestmark = pytest.mark.slow


def test_a_refused_secret_of_another_method_is_in_sight_to_be_emptied(new_page, customer, sink):
    endpoint, page = customer.endpoint(sink.hook()), new_page()
    page.goto(portal_link(customer))
    page.goto(urljoin(page.url, f"endpoints/{endpoint['id']}/authentication"))
    page.locator("#token_url").fill(sink.hook().url)
    page.locator("#client_id").fill("ours")
    page.locator("#client_secret").fill("typed first")
    page.locator("#auth_method").select_option("private_key_jwt")
    expect(page.locator("#client_secret")).to_be_hidden()
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("Client secret is not used")
    expect(page.locator("#client_secret")).to_be_visible()
    expect(page.locator("#client_secret")).to_have_value("typed first")
