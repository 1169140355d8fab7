"""Rate limits, concurrency and order, held across two workers; and isolation between endpoints."""

import bisect
import random
import time

import pytest

from dispatcher.common import clock
from dispatcher.db import tables
from tests.support.waiting import wait_for


def slowly(seconds, status=200):
    return lambda _: time.sleep(seconds) or status


def test_a_rate_limit_holds_across_workers(stack, customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook, rate_limit=20)
    events = customer.emit_many(80)
    assert customer.verdicts(events[-1])[0]["code"] == "rate_limited"
    times = sorted(request.at for request in hook.wait(80))
    assert max(bisect.bisect_left(times, start + 1) - index for index, start in enumerate(times)) <= 22
    # How close it comes to the limit depends on the machine, so bench/ measures that.
    assert times[-1] - times[0] >= 77 / 20
    wait_for(lambda: sum(line["endpoint_id"] == endpoint["id"] for line in stack.logged("attempt")) == 80)


@pytest.mark.slow
def test_concurrency_rises_to_its_limit_and_no_further(customer, sink):
    hook = sink.hook(slowly(0.01))
    customer.endpoint(hook, max_concurrency=7)
    customer.emit_many(150)
    customer.settle()
    hook.hold()
    customer.emit_many(50)
    wait_for(lambda: hook.in_flight == 7)
    hook.release()
    customer.settle()
    assert (hook.most_in_flight, len(hook.requests)) == (7, 200)


def test_a_hanging_endpoint_delays_no_other_and_earns_no_more_slots(customer, sink):
    hanging, healthy = sink.hook().hold(), sink.hook()
    customer.endpoint(hanging)
    customer.endpoint(healthy)
    customer.emit_many(100)
    healthy.wait(100)
    assert hanging.in_flight == len(hanging.requests) == 4
    sink.release_all()
    customer.settle()


@pytest.mark.slow
def test_endpoints_that_all_start_to_hang_cannot_fill_a_worker(start_stack, sink):
    stack = start_stack(DISPATCHER_WORKER_SLOTS=100, DISPATCHER_REQUEST_TIMEOUT=120)
    crowd, bystander = [stack.customer() for _ in range(20)], stack.customer()
    hooks, healthy = [sink.hook() for _ in crowd], sink.hook()
    for customer, hook in zip(crowd, hooks, strict=True):
        customer.endpoint(hook)
        customer.emit_many(20)
    bystander.endpoint(healthy)
    for customer, hook in zip(crowd, hooks, strict=True):
        customer.settle()
        hook.hold()
    for customer in crowd:
        customer.emit_many(30)
    wait_for(lambda: sum(hook.in_flight for hook in hooks) >= 75)
    bystander.emit_many(20)
    healthy.wait(20)
    assert sum(hook.in_flight for hook in hooks) < 100


@pytest.mark.slow
def test_scheduled_events_that_hang_leave_part_of_a_worker_to_live_events(start_stack, sink):
    stack = start_stack(DISPATCHER_WORKER_SLOTS=100, DISPATCHER_REQUEST_TIMEOUT=120)
    crowd, bystander = [stack.customer() for _ in range(80)], stack.customer()
    hanging, healthy = sink.hook().hold(), sink.hook()
    for customer in crowd:
        customer.endpoint(hanging)
    bystander.endpoint(healthy)
    tomorrow = clock.rfc3339(clock.after(86400))
    stack.api.post("/v1/events/batch", {"events": [each.event(deliver_at=tomorrow) for each in crowd]})
    with stack.services.database.write() as connection:
        connection.execute(tables.deliveries.update().values(next_attempt_at=clock.now()))
    hanging.wait(70)
    bystander.emit_many(20)
    healthy.wait(20)
    assert hanging.in_flight == 70
    sink.release_all()
    hanging.wait(80)


def test_large_payloads_count_for_more_of_a_workers_slots(start_stack, sink):
    stack = start_stack(DISPATCHER_WORKER_SLOTS=100)
    customer, hooks, healthy = stack.customer(), [sink.hook().hold() for _ in range(3)], sink.hook()
    for hook in hooks:
        customer.endpoint(hook, event_types=["large"])
    customer.endpoint(healthy, event_types=["small"])
    stack.api.post("/v1/events/batch", {"events": [customer.event("large", data="x" * 1_000_000)] * 5})
    wait_for(lambda: sum(hook.in_flight for hook in hooks) >= 3)  # Of the 12 that they may have.
    customer.emit_many(10, type="small")
    healthy.wait(10)
    assert sum(hook.in_flight for hook in hooks) == 3


def test_redis_holds_only_a_window_of_a_backlog(stack, customer, sink):
    hook = sink.hook().hold()
    endpoint = customer.endpoint(hook)
    customer.emit_many(500, references=["in-sql-only"])
    hook.wait(4)
    assert 0 < stack.redis.client.llen(f"rq:queue:webhook-{endpoint['id']}") <= 50
    customer.api.delete(f"/v1/endpoints/{endpoint['id']}")
    assert stack.redis.client.keys(f"*{endpoint['id']}*") in (
        [],
        [f"webhook:slots:{endpoint['id']}".encode()],
    )


def test_an_ordered_endpoint_gets_events_one_at_a_time_through_retries(customer, sink):
    chance, refusals = random.Random(7), {}

    def answer(request):
        n = request.json["data"]["n"]
        refusals[n] = refusals.get(n, 0) + 1
        return 500 if n == 5 or (refusals[n] < 3 and chance.random() < 0.3) else 200

    hook = sink.hook(answer)
    customer.endpoint(hook, ordered=True)
    customer.emit_many(15)
    for n in range(15, 30):
        customer.emit(data={"n": n})
    statuses = [each["status"] for each in reversed(customer.settle())]
    arrivals = [request.json["data"]["n"] for request in hook.requests]
    assert arrivals == sorted(arrivals)
    assert statuses == ["succeeded"] * 5 + ["failed"] + ["succeeded"] * 24
    assert hook.most_in_flight == 1


def test_a_resent_delivery_joins_the_tail_of_an_ordered_endpoint(api, customer, sink):
    hook = sink.hook(400, 200)
    endpoint = customer.endpoint(hook, ordered=True)
    first = customer.emit()
    failed = customer.delivery(first, status="failed")
    hook.hold()
    waiting = customer.emit_many(3)
    hook.wait(2)
    assert "behind 2 others" in customer.verdicts(waiting[2])[0]["summary"]
    api.post(f"/v1/deliveries/{failed['id']}/resend")
    last = customer.emit()
    hook.release()
    hook.wait(6)
    assert hook.event_ids == [event["id"] for event in (first, *waiting, first, last)]
    assert customer.reread(endpoint)["ordered"]
