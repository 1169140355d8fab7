"""What counts, and what does not."""

from dispatcher.common import clock
from tests.support.api import Customer
from tests.support.waiting import wait_for
from tests.usage.steps import SIZE, delivered, of, sum_all, totals


def test_retries_and_resends_are_attempts_of_one_delivery(stack, api, customer, sink):
    customer.endpoint(sink.hook(500, 500, 200))
    delivery = customer.delivery(customer.emit(), status="succeeded")
    assert of(customer) == delivered(1) | {"attempts": 3, "failed": 2}
    api.post(f"/v1/deliveries/{delivery['id']}/resend")
    wait_for(lambda: len(api.get(f"/v1/deliveries/{delivery['id']}")["attempts"]) == 4)
    sum_all(stack)
    assert of(customer) == delivered(1) | {"attempts": 4, "succeeded": 2, "failed": 2}


def test_repeats_rejections_and_test_events_count_for_nothing(api, customer, sink):
    endpoint = customer.endpoint(hook := sink.hook())
    for _ in range(2):
        customer.emit(id=f"{customer.id}-1")
        customer.emit(idempotency_key="once")
        api.post("/v1/events/batch", {"events": [customer.event(id=f"{customer.id}-{n}") for n in (1, 2)]})
    api.post("/v1/events/batch", {"events": [customer.event(), customer.event(type="")]}, expect=422)
    api.post(f"/v1/endpoints/{endpoint['id']}/test")
    customer.settle()
    assert (len(hook.requests), of(customer)) == (4, delivered(3))


def test_our_own_notices_count_for_nothing(api, sink):
    apart = api.new_environment()
    customer, hook = Customer(apart, "acme"), sink.hook()
    (system := Customer(apart, "_system")).endpoint(hook)
    customer.endpoint(sink.hook(410))
    customer.emit()
    hook.wait()
    system.settle()
    assert {row["customer"] for row in apart.every("/v1/usage", group_by="customer")} == {"acme"}
    assert totals(apart) == of(customer)


def test_bytes_are_those_of_every_version_once(customer, sink):
    customer.endpoint(sink.hook())
    customer.endpoint(sink.hook())
    customer.emit(versions={"v2": "twelve bytes"})
    customer.settle()
    assert of(customer) == delivered(2) | {"events": 1, "bytes": SIZE + len('"twelve bytes"')}


def test_a_batch_is_an_attempt_for_each_of_its_events(customer, sink):
    customer.endpoint(hook := sink.hook(500, 200), batch={"max_events": 5, "max_wait": 3600})
    customer.emit_many(5)
    customer.settle()
    assert (len(hook.requests), of(customer)) == (2, delivered(5) | {"attempts": 10, "failed": 5})


def test_a_polled_message_succeeds_when_it_is_acknowledged(stack, api, customer):
    path = f"/v1/endpoints/{customer.endpoint(None, kind='poll')['id']}"
    customer.emit_many(3)
    receipts = [each["receipt"] for each in api.post(f"{path}/poll", {"lease": 600})["data"]]
    assert of(customer) == {"events": 3, "bytes": 3 * SIZE, "deliveries": 3, "attempts": 3, "failed": 3}
    sum_all(stack)
    for _ in range(2):
        api.post(f"{path}/acknowledge", {"receipts": receipts[:2]})
    assert of(customer) == delivered(3) | {"succeeded": 2, "failed": 1}


def test_recovering_an_unrouted_event_adds_a_delivery_and_no_event(api, customer, sink):
    since = clock.rfc3339(clock.after(-60))
    customer.emit_many(2)
    assert of(customer) == {"events": 2, "bytes": 2 * SIZE}
    endpoint = customer.endpoint(hook := sink.hook())
    api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": since, "include": ["unrouted"]})
    hook.wait(2)
    customer.settle()
    assert of(customer) == delivered(2)


def test_environments_are_counted_apart(idle):
    first, second = idle.api.new_environment(), idle.api.new_environment()
    for count, api in enumerate((idle.api, first, second), 1):
        Customer(api, "acme").emit_many(count)
    for _ in ("before they are summed", "and after"):
        for count, api in enumerate((idle.api, first, second), 1):
            assert totals(api) == totals(api, customer="acme") == {"events": count, "bytes": count * SIZE}
            assert {row["customer"] for row in api.every("/v1/usage", group_by="customer")} == {"acme"}
        sum_all(idle)
    idle.api.delete(f"/v1/environments/{first.environment}")
    idle.api.call("PUT", f"/v1/environments/{first.environment}", {})
    assert (totals(first), totals(second)["events"]) == ({}, 3)
