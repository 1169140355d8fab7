"""Themes without cookies, and in an edited link. browser/test_framing.py has the rest."""

import requests

from tests.integration import ONE_DATABASE
from tests.pages.visitors import Visitor, portal_link


@ONE_DATABASE
def test_a_browser_that_keeps_no_cookie_is_told_so_in_the_links_theme(stack, customer):
    opened = requests.get(portal_link(customer, theme="light", hide_header=True), allow_redirects=False)
    page = requests.get(stack.url + opened.headers["Location"])
    assert (page.status_code, "dark.css" in page.text, 'class="brand"' in page.text) == (401, False, False)


@ONE_DATABASE
def test_the_products_script_may_choose_the_theme(stack, customer):
    visitor, link = Visitor(stack), portal_link(customer)
    for added, dark in [
        ("&theme=dark", '">'),
        ("&darkMode=false", None),
        ("&theme=<i>", '" media='),
        ("", '" media='),
    ]:
        visitor.open(link + added)
        page = visitor.get("deliveries").text
        assert f"dark.css{dark}" in page if dark else "dark.css" not in page
    customer.api.post(f"/v1/customers/{customer.id}/portal-links", {"theme": "blue"}, expect=422)


@ONE_DATABASE
def test_a_link_opened_again_without_a_theme_loses_it(stack, customer):
    visitor, link = Visitor(stack), portal_link(customer)
    for added in ("", "&hide_header=false", "&darkMode=auto"):
        visitor.open(f"{link}&theme=light&hide_header=true")
        visitor.open(link + added)
        page = visitor.get("deliveries").text
        assert ('dark.css" media=' in page, 'class="brand"' in page) == (True, True)
