"""References that share a number, of which only so many are compared."""

import pytest

from dispatcher.engine.access import Actor
from dispatcher.operations.events import lookups
from tests.pages.visitors import Visitor, portal_link, staff_visitor, words


@pytest.fixture
def crowded(start_stack):
    """A customer and their portal, beside another who has 1,010 short references that end in 2."""
    stack = start_stack(workers=0)
    customer, other, portal = stack.customer(), stack.customer(), Visitor(stack)
    events = [other.event(references=[f"{n + each}-2" for each in range(10)]) for n in range(0, 1010, 10)]
    stack.api.post("/v1/events/batch", {"events": events})
    portal.open(portal_link(customer))
    return stack, customer, portal


@pytest.mark.slow
def test_another_customers_references_hide_none(crowded):
    _, customer, portal = crowded
    event = customer.emit(references=["purchase-order-2"])["id"]
    for typed in ("2", "order-2", "order 2", "Ord #2"):
        for page in (portal.get("search", q=typed), portal.get("events", reference=typed)):
            assert (event in page.text, "not compared" in words(page)) == (True, False), typed
    assert "Nothing found" in words(portal.get("search", q="bill-2"))


@pytest.mark.slow
def test_a_page_never_says_that_nothing_exists_if_some_were_not_compared(crowded):
    stack, customer, _ = crowded
    customer.emit(references=["purchase-order-2"])
    shortened = customer.emit(references=["SHIPMEN-2"])["id"]
    staff = staff_visitor(stack, "viewer")
    page = words(staff.get("search", q="purchase-ord-2"))
    assert ("Nothing found" in page, "not compared" in page) == (False, True)
    assert "too many" in words(staff.get("events", 422, reference="purchase-ord-2"))
    page = staff.get("events", reference="Shipment 2")
    assert (shortened in page.text, "not compared" in words(page)) == (True, True)


def test_a_long_log_is_read_only_so_far_back(crowded, monkeypatch):
    stack, customer, _ = crowded
    customer.emit(references=["purchase-order-2", "SHIPMEN-2"])
    customer.emit(references=["first-shipment-2"])
    monkeypatch.setattr(lookups, "_NEWEST_EVENTS", 1)
    _, found = lookups.resolve(
        stack.services, Actor("portal", "customer", customer.id), reference="Shipment 2"
    )
    assert (set(found.close), found.is_cut) == ({"first-shipment-2", "SHIPMEN-2"}, True)


def test_another_customers_spellings_hide_no_whole_reference(stack, customer, monkeypatch):
    stack.customer().emit(references=["CROWD-9", "Crowd-9"])
    customer.emit(references=["crowd_9"])
    monkeypatch.setattr(lookups, "MOST_MATCHES", 2)
    monkeypatch.setattr(lookups, "_NEWEST_EVENTS", 0)
    actor = Actor("portal", "customer", customer.id)
    assert lookups.resolve(stack.services, actor, reference="crowd_9").matches.references == ["crowd_9"]
