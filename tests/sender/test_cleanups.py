"""Stopping an endpoint or erasing a customer takes effect at once, however much there is to clear."""

import pytest

from dispatcher.client import Client
from dispatcher.common import clock
from dispatcher.db import tables
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.customers import erasures
from tests.pages.visitors import Visitor, portal_link, staff_visitor, words
from tests.sender.test_endpoints import everything_stored
from tests.support.waiting import wait_for


def cleanups(stack):
    with Client(stack.url, stack.api.key) as client:
        return [(each.kind, each.remaining) for each in client.list_cleanups()]


@pytest.mark.parametrize(("status", "kind"), [("skipped", "skipping"), ("cancelled", "cancelling")])
@pytest.mark.slow
def test_a_long_backlog_is_stopped_at_once_and_cleared_by_a_worker(start_stack, sink, status, kind):
    stack = start_stack(workers=0)
    customer, hook = stack.customer(), sink.hook()
    endpoint, events = customer.endpoint(hook), customer.emit_many(2100)
    if status == "skipped":
        customer.change(endpoint, status="disabled")
    else:
        stack.api.delete(f"/v1/endpoints/{endpoint['id']}")
    assert cleanups(stack) == [(kind, 100)]
    assert "100 deliveries are left" in words(Visitor(stack).open(portal_link(customer)))
    assert stack.api_with("customer", "another").get("/v1/cleanups") == {"data": []}
    assert customer.verdicts({"id": customer.deliveries(status="pending")[0]["event"]})[0]["code"] == status
    stack.add_workers()
    wait_for(lambda: not cleanups(stack))
    assert (len(customer.deliveries(status=status)), hook.requests) == (len(events), [])


@pytest.mark.slow
def test_enabling_an_endpoint_sends_nothing_that_was_still_to_be_skipped(start_stack, sink):
    stack = start_stack(workers=0)
    customer = stack.customer()
    endpoint, _ = customer.endpoint(sink.hook()), customer.emit_many(2100)
    customer.change(endpoint, status="disabled")
    customer.change(endpoint, status="active")
    assert customer.deliveries(status="pending") == []


@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.slow
def test_an_unfinished_erasure_leaves_nothing_to_read_or_send(start_stack, sink, monkeypatch, returns):
    stack = start_stack()
    api, customer, hook, notices = stack.api, stack.customer(), sink.hook(400), sink.hook()
    system = api.post("/v1/endpoints", {"customer": "_system", "url": notices.url, "status": "paused"})
    api.call("PUT", f"/v1/customers/{customer.id}", {"name": "Acme Ltd"})
    endpoint, key, link = (
        customer.endpoint(hook),
        stack.api_with("customer", customer.id),
        portal_link(customer),
    )
    failed = customer.delivery(customer.emit(), status="failed")
    stack.workers.pop().kill()
    old = customer.emit(id="own-id", idempotency_key="own-key", references=["order-1"], data="old")
    support = staff_visitor(stack)

    def shown():
        found = (support.get("search", q=q) for q in ("order-1", "127.0.0.1", "Acme"))
        return " ".join(words(page) for page in (support.get(), *found))

    traces = (hook.url, "own-id", "Acme Ltd", "HTTP 400")
    before = shown()
    assert [each for each in traces if each not in before] == []
    monkeypatch.setattr(erasures, "_CHUNKS_WHILE_CALLER_WAITS", 0)
    erasures.erase_customer(stack.services, SYSTEM, customer.id)

    for path in (
        f"customers/{customer.id}",
        "events/own-id",
        f"deliveries/{failed['id']}",
        f"endpoints/{endpoint['id']}",
    ):
        api.get(f"/v1/{path}", expect=404)
    assert (
        api.every("/v1/events")
        == api.every("/v1/deliveries")
        == api.every("/v1/deliveries", endpoint=system["id"])
        == []
    )
    assert [each["id"] for each in api.every("/v1/customers")] == ["_system"]
    key.get("/v1/events", expect=401)
    Visitor(stack).get(link.removeprefix(stack.url), expect=401)
    after = shown()
    assert f"Erasing {customer.id}: 2 events" in after
    assert [each for each in traces if each in after] == []

    if returns:
        new_hook = sink.hook()
        fresh = customer.endpoint(new_hook)
        assert (
            api.post(
                f"/v1/endpoints/{fresh['id']}/recover",
                {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"]},
            )["count"]
            == 0
        )
        again = api.post("/v1/events", customer.event(id="own-id", idempotency_key="own-key"), expect=202)
        assert again["created_at"] != old["created_at"]
        assert api.get(f"/v1/customers/{customer.id}")["name"] is None
    api.patch(f"/v1/endpoints/{system['id']}", {"status": "active"})
    stack.add_workers()
    wait_for(lambda: not cleanups(stack))
    stored = everything_stored(stack)
    assert [each for each in (hook.url, "Acme Ltd", "order-1", failed["event"]) if each in stored] == []
    assert (len(hook.requests), notices.requests) == (1, [])
    if returns:
        assert new_hook.wait()[0].json["data"] == {"n": 1}
    else:
        kept_for_good = api.every("/v1/audit-log", customer=customer.id)
        assert stored.count(customer.id) == str(kept_for_good).count(customer.id)


def test_an_attempt_that_fails_after_an_erasure_makes_no_notice(start_stack, sink):
    stack = start_stack()
    customer, hook = stack.customer(), sink.hook(400).hold()
    customer.endpoint(hook)
    customer.emit()
    hook.wait()
    # As if the workers had not yet reached these rows.
    with stack.services.database.write() as connection:
        erasures.start(SYSTEM, customer.id, connection)
        connection.execute(tables.erasures.update(), {"customer_id": "another"})
    hook.release()
    wait_for(lambda: customer.deliveries()[0]["attempt_count"])
    assert stack.api.every("/v1/events", customer="_system") == []


def test_an_erasure_by_a_clock_that_is_ahead_takes_no_later_event_and_can_be_called_again(
    start_stack, monkeypatch
):
    stack = start_stack(workers=0)
    customer, ahead = stack.customer(), clock.after(3600)
    customer.emit()
    monkeypatch.setattr(erasures, "_CHUNKS_WHILE_CALLER_WAITS", 0)
    monkeypatch.setattr(clock, "now", lambda: ahead)
    erasures.erase_customer(stack.services, SYSTEM, customer.id)
    stack.api.post("/v1/events", customer.event(), expect=503)
    stack.api.delete(f"/v1/customers/{customer.id}")
    assert cleanups(stack) == []
    assert stack.api.get(f"/v1/events/{customer.emit()['id']}")
