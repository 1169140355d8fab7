"""The way back to the product, for a browser that has no session."""

import html
import re

import pytest

from tests.pages.visitors import Visitor, failed_delivery, link, path_for, portal_link, words

BACK = "https://app.example.com/счета/webhooks?tab=1&x=<b>#top"
OFFER = "Open your webhooks again"


@pytest.mark.slow
def test_no_address_on_any_page_opens_anything_for_a_stranger(stack, customer, sink, rules):
    names, visitor = failed_delivery(customer, sink), Visitor(stack)
    visitor.open(portal_link(customer, return_url=BACK))
    token = visitor.session.cookies["dispatcher_portal"]
    visitor.session.cookies.clear()
    visitor.session.cookies["dispatcher_portal_framed"] = token
    addresses = set()
    for method, rule in rules:
        if method == "GET" and rule.startswith("/portal/<customer>") and "name>" not in rule:
            page = visitor.get(path_for(rule, names), None)
            addresses.update(re.findall(rf'="(/portal/{customer.id}/[^"]*)"', page.text))
    assert len(addresses) > 20
    for address in map(html.unescape, addresses):
        refused = Visitor(stack).get(address, None)
        assert refused.status_code in (401, 405), address
        assert refused.status_code == 405 or link(refused, OFFER) == BACK


def test_an_ended_session_and_its_link_offer_their_own_return_url(stack, customer):
    ours, visitor = portal_link(customer, return_url=BACK), Visitor(stack)
    visitor.open(ours)
    portal_link(customer, return_url="https://app.example.com/another")
    customer.api.delete(f"/v1/customers/{customer.id}/portal-links")
    for page in (visitor.get(expect=401), visitor.post("endpoints/new", 401), Visitor(stack).open(ours, 401)):
        assert "This link has expired" in words(page)
        assert link(page, OFFER) == BACK
    assert customer.api.every("/v1/audit-log", customer=customer.id)[-1]["after"]["return_url"] == BACK


def test_a_stranger_cannot_learn_a_return_url_or_plant_one(stack, customer):
    address = link(Visitor(stack).open(portal_link(customer, return_url=BACK)), "Deliveries")
    other = stack.customer()
    portal_link(other, return_url="https://app.example.com/other")
    for guess in (
        f"/portal/{customer.id}/",
        f"/portal/{customer.id}/?from=https://evil.example",
        "/portal/%00/?from=%00",
        "/portal/?customer=%00&from=a",
        address.replace(customer.id, other.id),
    ):
        assert 'href="http' not in Visitor(stack).get(guess, 401).text


@pytest.mark.parametrize(
    "bad",
    ["javascript:alert(1)", "/webhooks", "https://", "https://ann:secret@a.example", "https://a.example/\n"],
)
def test_a_return_url_is_a_full_web_address(customer, bad):
    problem = customer.api.post(f"/v1/customers/{customer.id}/portal-links", {"return_url": bad}, expect=422)
    assert (problem["field"], "full URL" in problem["detail"]) == ("return_url", True)


def test_a_form_that_is_sent_in_the_address_keeps_the_way_back(stack, customer):
    visitor = Visitor(stack)
    visitor.open(portal_link(customer, return_url="https://shop.example/webhooks"))
    for path in ("deliveries", "events", "recover"):
        forms = re.findall(r"<form (?!method).*?</form>", visitor.get(path).text, re.DOTALL)
        assert {'name="from"' in each for each in forms} == {True}
