"""A recovery follows every delivery that it counted, and the audit log says who really sent them."""

import pytest

from tests.pages.outages import CAUSES, badges, failures, outcome, recovery_of
from tests.pages.visitors import hidden_fields, link, listed, words
from tests.support.waiting import wait_for


def audit(customer, **filters):
    return customer.api.get("/v1/audit-log", customer=customer.id, **filters)["data"]


@pytest.mark.parametrize("way", ["recover", "ticked"])
@pytest.mark.parametrize("meanwhile", [404, 500, "disabled", 200])
@pytest.mark.slow
def test_a_counted_delivery_that_has_still_not_arrived_is_sent(way, meanwhile, portal, customer, sink):
    hook = sink.hook(404)
    endpoint, _ = failures(customer, hook, 2)
    customer.change(endpoint, status="paused")
    customer.emit_many(2)
    counted = [each["id"] for each in customer.deliveries()]
    path = "recover" if way == "recover" else "resend"
    asked = portal.get(path, delivery=counted)
    assert "4 deliveries" in words(asked)
    if meanwhile == "disabled":
        customer.change(endpoint, status="disabled")
    else:
        hook.answer(meanwhile)
    customer.change(endpoint, status="active")
    late = customer.emit()
    customer.settle()
    before = len(hook.requests)
    hook.answer(200)

    page = outcome(portal, portal.post(path, **hidden_fields(asked)), "4 delivered, 0 not delivered")
    assert badges(page.text)[0] == ("good", "Delivered")
    assert listed(portal.get(link(page, "4 delivered"))) == counted
    assert (
        len(hook.requests) - before == recovery_of(customer, page)["done"] == (2 if meanwhile == 200 else 4)
    )
    assert late["id"] not in hook.event_ids[before:]


@pytest.mark.parametrize("stop", ["dismiss", "erase"])
def test_an_outcome_is_not_green_while_a_counted_delivery_is_missing_and_links_to_it(
    stop, portal, customer, sink
):
    hook = sink.hook(404)
    failures(customer, hook, 3)
    asked, stopped = portal.get("recover"), customer.deliveries()[1]
    if stop == "dismiss":
        customer.api.post(f"/v1/deliveries/{stopped['id']}/dismiss")
    else:
        customer.api.delete(f"/v1/events/{stopped['event']}/data")
    hook.answer(200)
    page = outcome(portal, portal.post("recover", **hidden_fields(asked)), "2 delivered, 1 not delivered")
    assert badges(page.text)[0] == ("bad", "Partly delivered")
    assert listed(portal.get(link(page, "1 not delivered"))) == [stopped["id"]]
    assert recovery_of(customer, page)["outcome"] == "failed"


@pytest.mark.slow
def test_what_someone_resent_since_is_followed_only_if_it_was_counted(portal, customer, sink):
    hook = sink.hook(404)
    _, [counted, dismissed] = failures(customer, hook, 2)
    customer.api.post(f"/v1/deliveries/{dismissed}/dismiss")
    asked = portal.get("recover")
    for each in (counted, dismissed, counted, dismissed):
        customer.api.post(f"/v1/deliveries/{each}/resend")
        customer.settle()
    hook.answer(200)
    page = outcome(portal, portal.post("recover", **hidden_fields(asked)), "1 delivered, 0 not delivered")
    assert listed(page) == [counted]
    assert [each["id"] for each in customer.deliveries(status="failed")] == [dismissed]


@pytest.mark.slow
def test_more_than_a_chunk_is_followed_and_an_ordered_endpoint_keeps_its_order(portal, customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, status="paused", ordered=True)
    events = customer.emit_many(510)
    asked = portal.get("recover")
    for status in ("disabled", "paused"):
        customer.change(endpoint, status=status)
    page = portal.post("recover", **hidden_fields(asked))
    outcome(portal, page, "510 of 510 deliveries queued again")
    customer.change(endpoint, batch={"max_events": 100, "max_wait": 0}, status="active")
    outcome(portal, page, "Delivered 510 delivered")
    arrived = [each["id"] for request in hook.requests for each in request.json["data"]]
    assert arrived == [each["id"] for each in events]


def test_two_people_who_send_what_was_never_sent_both_see_it_arrive_once(portal, staff_as, customer, sink):
    customer.emit_many(3)
    customer.endpoint(hook := sink.hook())
    support, path = staff_as("support"), f"customers/{customer.id}/recover"
    ours, theirs = portal.get("recover", include="unrouted"), support.get(path, include="unrouted")
    outcome(portal, portal.post("recover", **hidden_fields(ours)), "Delivered 3 delivered")
    page = outcome(support, support.post(path, **hidden_fields(theirs)), "Delivered 3 delivered")
    assert (recovery_of(customer, page)["done"], len(hook.requests)) == (0, 3)


@pytest.mark.parametrize("were", ["failed", "waiting"])
@pytest.mark.slow
def test_the_audit_log_credits_only_the_one_of_two_people_who_sent_them(
    were, portal, staff_as, customer, sink
):
    hook, support, path = sink.hook(404), staff_as("support"), f"customers/{customer.id}/recover"
    endpoint, _ = failures(customer, hook, 7 if were == "failed" else 0)
    customer.change(endpoint, status="paused")
    customer.emit_many(7 if were == "waiting" else 0)
    ours, theirs = hidden_fields(portal.get("recover")), hidden_fields(support.get(path))
    portal.post("recover", **ours)
    page = support.post(path, **theirs)
    credited = {
        each["actor"]: each["after"]["count"] for each in audit(customer, action="endpoint.recovered")
    }
    assert credited == {"portal:ann@customer.example": 7, f"staff:{support.email}": 0}
    hook.answer(200)
    customer.change(endpoint, status="active")
    outcome(support, page, "Delivered 7 delivered")


def test_the_audit_log_finds_a_delivery_that_was_resent_in_bulk(portal, staff_as, customer, sink):
    status, support = next(CAUSES), staff_as("support")
    hook = sink.hook(status, 404)
    _, [other, by_cause] = failures(customer, hook, 2, ordered=True)
    path = f"dead-letters/http_{status}"
    support.post(path, **hidden_fields(support.get(path)))
    customer.settle()
    portal.post("recover", **hidden_fields(portal.get("recover")))
    assert [each["action"] for each in audit(customer, target=other)] == ["endpoint.recovered"]
    found = audit(customer, target=by_cause)
    assert [(each["action"], each["after"]["count"]) for each in found] == [
        ("endpoint.recovered", 2),
        ("dead_letters.resent", 1),
    ]
    page = support.get("audit-log", target=by_cause, action="dead_letters.resent")
    assert support.email in words(page).replace(" ", "")
    assert listed(support.get(link(page, "Its outcome"))) == [by_cause]


def test_the_audit_page_shows_values_in_words(staff_as, customer, sink):
    endpoint = customer.endpoint(sink.hook())
    changes = {
        "event_types": ["a.x", "b.y"],
        "metadata": {"équipe": "支付"},
        "ordered": True,
        "rate_limit": 5,
    }
    customer.change(endpoint, filter=[{"path": "n", "op": "gt", "value": 1}], **changes)
    page = words(staff_as("viewer").get("audit-log", target=endpoint["id"], action="endpoint.updated"))
    for shown in ("event types none → a.x, b.y", "équipe: 支付", "ordered no → yes", "rate limit none → 5 "):
        assert shown in f"{page} "
    assert not set('{}[]"') & set(page)


@pytest.mark.slow
def test_past_recoveries_are_listed_with_their_outcomes_to_their_customer_alone(
    stack, portal, staff_as, customer, sink
):
    hook, stranger, support = sink.hook(404), stack.customer(), staff_as("support")
    failures(customer, hook, 2)
    endpoint, _ = failures(stranger, sink.hook(404), 1)
    stack.api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": "2020-01-01T00:00:00Z"})
    path = f"customers/{customer.id}/recover"
    outcome(support, support.post(path, **hidden_fields(support.get(path))), "2 not delivered")
    hook.answer(200)
    portal.post("recover", **hidden_fields(portal.get("recover", types="invoice.*")))
    page = outcome(portal, portal.get(link(portal.get("deliveries"), "Recoveries")), "2 delivered")
    assert badges(page.text) == [("good", "Delivered"), ("bad", "Not delivered")]
    assert "Failed, skipped or waiting deliveries of invoice.*" in words(page)
    assert "by our staff" in words(page)
    own = stack.api_with("customer", customer.id)
    wait_for(lambda: own.get("/v1/recoveries")["data"][0]["outcome"] == "succeeded")
    assert [each["actor"] for each in own.every("/v1/recoveries")] == ["portal:ann@customer.example", "staff"]
