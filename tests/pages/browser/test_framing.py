"""The portal inside the product's page, for a visitor whose system has the other theme."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.pages.browser.steps import follow
from tests.pages.browser.test_accessibility import violations_of
from tests.pages.visitors import portal_link

PAGE_COLORS = {"light": "rgb(255, 255, 255)", "dark": "rgb(22, 24, 29)"}


def framed(page, product_url, link):
    page.goto(f"{product_url}/?{link}")
    return page.frames[1]


def expect_theme(frame, theme):
    expect(frame.locator("body")).to_have_css("background-color", PAGE_COLORS[theme])
    expect(frame.locator("html")).to_have_css("color-scheme", theme)


@pytest.mark.parametrize(("theme", "system"), [("light", "dark"), ("dark", "light")])
@pytest.mark.slow
def test_a_links_theme_lasts_for_its_session_and_no_longer(new_page, product_url, customer, theme, system):
    page, link = new_page(color_scheme=system), portal_link(customer, theme=theme, hide_header=True)
    frame = framed(page, product_url, link)
    expect_theme(frame, theme)
    follow(frame, "Deliveries")
    frame.wait_for_url("**/deliveries")
    expect_theme(frame, theme)
    expect(frame.get_by_role("searchbox")).to_be_visible()
    expect(frame.get_by_role("banner")).not_to_contain_text("Lemon & Co")

    customer.api.delete(f"/v1/customers/{customer.id}/portal-links")
    follow(frame, "Events")
    expect(frame.get_by_role("heading", name="This link has expired")).to_be_visible()
    expect_theme(frame, theme)
    expect_theme(framed(page, product_url, link), theme)

    frame = framed(page, product_url, portal_link(customer))
    expect_theme(frame, system)
    expect(frame.get_by_role("banner")).to_contain_text("Lemon & Co")


@pytest.mark.slow
def test_the_frame_grows_and_shrinks_with_its_page(new_page, product_url, stack, customer):
    page = new_page(viewport={"width": 1100, "height": 400})
    frame = framed(page, product_url, portal_link(customer, hide_header=True))
    page.add_script_tag(url=f"{stack.url}/static/embed.js")

    def fitted_height():
        frame.wait_for_function(
            "() => innerHeight === Math.ceil(document.documentElement.getBoundingClientRect().height)"
        )
        return frame.evaluate("innerHeight")

    short = fitted_height()
    follow(frame, "Add an endpoint")
    frame.get_by_text("Advanced: filter").click()
    assert short < 700 < 1000 < fitted_height()
    follow(frame, "Cancel")
    expect(frame.get_by_role("heading", level=1)).to_have_text("Endpoints")
    assert fitted_height() == short


@pytest.mark.slow
def test_the_catalog_and_a_bare_portal_have_no_serious_violation(new_page, stack, customer, api):
    schema = {
        "properties": {"a_field_with_a_rather_long_name": {"enum": ["x"], "description": "See [it](#it)."}}
    }
    description = "# Why\n\n| A | B |\n| - | -: |\n| 1 | 2 |\n\n```\ncode\n```"
    api.call("PUT", "/v1/event-types/new", {"description": description, "schema": schema, "example": {}})
    api.call("PUT", "/v1/event-types/old", {"deprecated": True, "successor": "new", "group": "Billing"})
    page = new_page()
    page.add_init_script(Axe().axe_script)
    page.goto(portal_link(customer, hide_header=True, read_only=True))
    follow(page, "Event types")
    violations = violations_of(page)
    follow(page, "old")
    follow(page, "new")
    expect(page.get_by_role("table", name="Fields of new")).to_be_visible()
    violations += violations_of(page)
    page.goto(f"{stack.url}/catalog")
    violations += violations_of(page)
    follow(page, "new")
    expect(page.get_by_role("table", name="Fields of new")).to_be_visible()
    assert violations + violations_of(page) == []
