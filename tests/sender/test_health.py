"""Failing endpoints: the breaker, slowing down, being disabled, and the events that tell of it."""

import threading
from datetime import datetime, timedelta

import pytest
from sqlalchemy import select

from dispatcher.common import clock
from dispatcher.contract.inputs import EndpointChange
from dispatcher.db import tables
from dispatcher.engine import pausing
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.endpoints import endpoints
from tests.support.waiting import wait_for


def notices(api, endpoint):
    found = api.every("/v1/events", customer="_system", reference=endpoint["id"])
    return [event["type"] for event in reversed(found)]


@pytest.mark.slow
def test_a_dead_endpoint_is_probed_in_turns_and_ramps_up_when_it_returns(api, customer, sink):
    hook = sink.hook(503)
    endpoint = customer.endpoint(hook)
    events = customer.emit_many(60)
    wait_for(lambda: customer.reread(endpoint)["hold_reason"] == "circuit_open")
    wait_for(lambda: len(hook.requests) >= 12)
    assert customer.verdicts(events[30])[0]["code"] == "held"
    assert max(each["attempt_count"] for each in customer.deliveries()) == 1

    looked = threading.Event()
    hook.answer(200, lambda _: looked.wait(60) and 200)
    wait_for(lambda: customer.reread(endpoint)["hold_reason"] is None and hook.in_flight)
    assert hook.in_flight == 1
    looked.set()
    assert {each["status"] for each in customer.settle()} == {"succeeded"}
    assert notices(api, endpoint) == ["endpoint.failing", "endpoint.recovered"]


def test_a_run_of_rejected_events_does_not_hide_a_new_one_from_the_probes(customer, sink):
    hook = sink.hook(lambda request: 500 if request.json["type"] == "poison" else 200)
    endpoint = customer.endpoint(hook)
    customer.emit_many(100, type="poison")
    wait_for(lambda: customer.reread(endpoint)["hold_reason"] == "circuit_open")
    good = customer.emit()
    customer.delivery(good, status="succeeded")
    customer.change(endpoint, status="disabled")
    assert hook.event_ids.index(good["id"]) < 50


def test_one_event_that_is_always_rejected_holds_up_nothing(api, customer, sink):
    endpoint = customer.endpoint(sink.hook(lambda request: 500 if request.json["data"] == "poison" else 200))
    customer.delivery(customer.emit(data="poison"), status="failed")
    assert customer.reread(endpoint)["hold_reason"] is None
    customer.delivery(customer.emit(), status="succeeded")
    assert notices(api, endpoint) == ["delivery.failed"]


@pytest.mark.parametrize(("status", "concurrency"), [(429, 2), (502, 2), (504, 2), (500, 9)])
def test_signs_of_overload_slow_an_endpoint_down(stack, customer, sink, status, concurrency):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, max_concurrency=9)
    customer.emit_many(20)
    customer.settle()
    wait_for(lambda: not stack.redis.client.exists(f"webhook:slots:{endpoint['id']}"))
    hook.answer(status, status, 200)
    customer.delivery(customer.emit(), status="succeeded")
    hook.hold()
    customer.emit_many(20)
    wait_for(lambda: hook.in_flight >= concurrency)
    assert stack.redis.client.zcard(f"webhook:slots:{endpoint['id']}") == concurrency
    hook.release()


@pytest.mark.slow
def test_nothing_but_failure_disables_an_endpoint_and_the_product_is_told(start_stack, sink):
    stack = start_stack(DISPATCHER_DISABLE_AFTER=1, DISPATCHER_RETRY_ATTEMPTS=1000, DISPATCHER_RETRY_CAP=0.3)
    customer, hook, ours = stack.customer(), sink.hook(500), sink.hook()
    stack.api.post("/v1/endpoints", {"customer": "_system", "url": ours.url, "ordered": True})
    broken = stack.api.post("/v1/endpoints", {"customer": "_system", "url": sink.hook(400).url})
    endpoint = customer.endpoint(hook)
    event = customer.emit()
    customer.delivery(event, status="skipped")
    assert customer.reread(endpoint)["disabled_reason"] == "failing"
    failing, disabled = (request.json for request in ours.wait(2))
    assert (failing["type"], disabled["type"]) == ("endpoint.failing", "endpoint.disabled")
    assert (
        disabled["data"].items()
        >= {"customer": customer.id, "endpoint": endpoint["id"], "reason": "failing"}.items()
    )

    wait_for(lambda: len(stack.api.every("/v1/deliveries", endpoint=broken["id"], status="failed")) == 2)
    assert len(stack.api.every("/v1/events", customer="_system")) == 2

    hook.answer(200)
    customer.change(endpoint, status="active")
    stack.api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": event["created_at"]})
    customer.delivery(event, status="succeeded")


@pytest.mark.slow
def test_time_paused_does_not_count_towards_being_disabled(start_stack, sink):
    stack = start_stack(DISPATCHER_DISABLE_AFTER=5, DISPATCHER_RETRY_CAP=600)
    alone, with_all = stack.customer(), stack.customer()
    endpoints = {customer: customer.endpoint(sink.hook(400)) for customer in (alone, with_all)}

    def fail_then_pause(customer, pause, resume):
        customer.delivery(customer.emit(), status="failed")
        pause()
        waiting = customer.emit()
        since = datetime.fromisoformat(customer.reread(endpoints[customer])["failing_since"])
        wait_for(lambda: (clock.now() - since).total_seconds() > 5)
        assert customer.verdicts(waiting)[0]["code"] in ("paused", "sending_paused")
        resume()
        customer.delivery(waiting, status="failed")
        assert customer.reread(endpoints[customer])["status"] == "active"

    fail_then_pause(
        alone,
        lambda: alone.change(endpoints[alone], status="paused"),
        lambda: alone.change(endpoints[alone], status="active"),
    )
    fail_then_pause(
        with_all,
        lambda: pausing.pause(stack.services, SYSTEM),
        lambda: pausing.resume(stack.services, SYSTEM),
    )


@pytest.mark.parametrize("order", ["a e E A", "a e A E", "e a A E", "e a E A"])
def test_time_in_two_pauses_at_once_is_credited_once(start_stack, sink, monkeypatch, order):
    """`a` pauses all sending and `e` the endpoint, a minute apart, and the capitals resume them."""
    stack = start_stack(workers=0)
    services, endpoint_id, start = stack.services, stack.customer().endpoint(sink.hook())["id"], clock.now()
    with services.database.write() as connection:
        connection.execute(tables.endpoints.update(), {"failing_since": start})
    steps = {
        "a": lambda: pausing.pause(services, SYSTEM),
        "A": lambda: pausing.resume(services, SYSTEM),
        "e": lambda: endpoints.update(services, SYSTEM, endpoint_id, EndpointChange(status="paused")),
        "E": lambda: endpoints.update(services, SYSTEM, endpoint_id, EndpointChange(status="active")),
    }
    for minute, step in enumerate(order.split(), start=1):
        monkeypatch.setattr(clock, "now", lambda minute=minute: start + timedelta(minutes=minute))
        steps[step]()
    with services.database.read() as connection:
        assert connection.scalar(select(tables.endpoints.c.failing_paused_seconds)) == 180


def test_an_endpoint_that_refuses_everything_is_announced_as_promptly_as_one_that_is_down(
    api, customer, sink
):
    endpoint = customer.endpoint(sink.hook(422))
    for count, announcements in ((4, 0), (1, 1), (3, 1)):
        customer.emit_many(count)
        customer.settle()
        assert notices(api, endpoint).count("endpoint.failing") == announcements
    assert customer.reread(endpoint)["hold_reason"] is None
