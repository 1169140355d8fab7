from collections import Counter

import pytest
from sqlalchemy import select
from standardwebhooks import Webhook

from dispatcher.common import clock
from dispatcher.db import tables
from tests.integration import ONE_DATABASE
from tests.pages.visitors import hidden_fields, words
from tests.support.sink import Answer
from tests.support.waiting import wait_for

ONLY_WHEN_FULL = {"max_events": 5, "max_wait": 3600}


def numbers(request):
    return [each["data"]["n"] for each in request.json["data"]]


@pytest.mark.slow
def test_a_full_batch_goes_and_the_rest_waits_for_its_time(customer, api, sink):
    endpoint = customer.endpoint(hook := sink.hook(), batch=ONLY_WHEN_FULL, max_concurrency=1)
    first, *_, last = customer.emit_many(12)
    assert [numbers(each) for each in hook.wait(2)] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    request = hook.requests[0]
    batch = Webhook(endpoint["secret"]).verify(request.body, request.headers)
    assert (batch["id"], batch["type"], batch["data"][0]["id"]) == (
        request.event_id,
        "webhook.batch",
        first["id"],
    )
    assert customer.verdicts(last)[0]["code"] == "batching"
    customer.change(endpoint, batch={"max_wait": 0.5})
    assert numbers(hook.wait(3)[2]) == [10, 11]
    [attempt] = customer.delivery(last, status="succeeded")["attempts"]
    assert (attempt["batch_size"], api.request("GET", f"/v1/attempts/{attempt['id']}/body").content) == (
        2,
        hook.requests[2].body,
    )
    api.post(f"/v1/endpoints/{customer.change(endpoint, batch=ONLY_WHEN_FULL)['id']}/test")
    assert hook.wait(4)[3].headers["webhook-test"] == "true"
    api.delete(f"/v1/events/{hook.requests[2].json['data'][0]['id']}/data")
    assert api.get(f"/v1/attempts/{attempt['id']}/body", expect=409)["code"] == "payload_erased"
    assert (attempt["response_body"], customer.delivery(last)["attempts"][0]["response_body"]) == ("", None)


def test_a_refused_batch_is_retried_together_and_counts_once_against_its_endpoint(customer, api, sink):
    endpoint = customer.endpoint(
        hook := sink.hook(Answer(500, b"x" * 5000), 500, 200), batch=ONLY_WHEN_FULL | {"max_events": 30}
    )
    emitted = customer.emit_many(30)
    assert {(each["status"], each["attempt_count"]) for each in customer.settle()} == {("succeeded", 3)}
    assert (len(hook.requests), len({(each.event_id, each.body) for each in hook.requests})) == (3, 1)
    api.post(f"/v1/deliveries/{customer.delivery(emitted[7])['id']}/resend")
    assert numbers(hook.wait(4)[3]) == [7]
    customer.change(endpoint, batch=None)
    assert customer.emit()["id"] == hook.wait(5)[4].event_id


def test_two_workers_send_each_event_of_a_backlog_once(customer, sink):
    endpoint = customer.endpoint(
        hook := sink.hook(), batch={"max_events": 50, "max_wait": 0.2}, status="paused"
    )
    customer.emit_many(1000)
    customer.change(endpoint, status="active")
    customer.settle()
    assert sorted(each for request in hook.requests for each in numbers(request)) == list(range(1000))
    assert max(len(numbers(each)) for each in hook.requests) == 50


def test_an_ordered_endpoint_keeps_its_order_through_a_failure(customer, sink):
    customer.endpoint(hook := sink.hook(200, 500, 200), batch={"max_events": 3, "max_wait": 0}, ordered=True)
    customer.emit_many(8)
    assert [numbers(each) for each in hook.wait(4)] == [[0, 1, 2], [3, 4, 5], [3, 4, 5], [6, 7]]


@ONE_DATABASE
def test_a_batch_holds_at_most_a_mebibyte_and_is_set_up_in_the_portal(customer, portal, sink):
    endpoint = customer.endpoint(hook := sink.hook())
    path = f"endpoints/{endpoint['id']}/edit"
    form = hidden_fields(portal.get(path)) | {"url": hook.url, "max_wait": "3600"}
    assert "Events in a batch" in words(portal.post(path, 422, **form, max_events="1"))
    assert "batches of up to 100" in words(portal.post(path, **form, max_events="100"))
    for _ in range(3):
        customer.emit(data="x" * 400_000)
    assert len(hook.wait()[0].json["data"]) == 2
    portal.post(path, **form | hidden_fields(portal.get(path)), max_events="")
    assert customer.reread(endpoint)["batch"] is None


@ONE_DATABASE
@pytest.mark.slow
def test_a_batchs_lease_is_renewed_and_passes_on_whole_when_its_worker_dies(start_stack, sink):
    stack, hook = start_stack(DISPATCHER_LEASE=1), sink.hook().hold()
    customer = stack.customer()
    customer.endpoint(hook, batch=ONLY_WHEN_FULL)
    customer.emit_many(5)
    hook.wait()

    def ends():
        with stack.services.database.read() as connection:
            return min(connection.scalars(select(tables.deliveries.c.lease_until)))

    first = ends()
    wait_for(lambda: ends() > first)
    stack.workers[0].kill()
    wait_for(lambda: ends() < clock.now())
    hook.release()
    stack.add_workers()
    assert {(each["status"], each["interruption_count"]) for each in customer.settle()} == {("succeeded", 1)}
    assert [numbers(each) for each in hook.requests] == [[0, 1, 2, 3, 4]] * 2


def up_to(most_bytes):
    return lambda request: 413 if len(request.body) > most_bytes else 200


@pytest.mark.parametrize("ordered", [False, True])
def test_a_batch_that_is_too_large_is_halved_and_only_what_is_too_large_alone_fails(
    customer, api, portal, sink, ordered
):
    hook = sink.hook(up_to(100 << 10))
    endpoint = customer.endpoint(hook, batch={"max_wait": 3600}, ordered=ordered, status="paused")
    sizes = [200_000 if n == 70 else 1000 for n in range(100)]
    events = [customer.event(data={"n": n, "text": "x" * size}) for n, size in enumerate(sizes)]
    api.post("/v1/events/batch", {"events": events})
    customer.change(endpoint, status="active")
    settled = Counter((each["status"], each["cause"], each["attempt_count"]) for each in customer.settle())
    assert settled == {("succeeded", None, 1): 99, ("failed", "http_413", 1): 1}
    arrived = [n for each in hook.requests if len(each.body) <= 100 << 10 for n in numbers(each)]
    assert (arrived if ordered else sorted(arrived)) == [n for n in range(100) if n != 70]
    assert "It answered 413 to a larger batch" in words(portal.get(f"endpoints/{endpoint['id']}"))


def test_a_smaller_limit_is_remembered_until_the_settings_change(customer, sink):
    endpoint = customer.endpoint(
        hook := sink.hook(up_to(1000)), batch=ONLY_WHEN_FULL | {"max_events": 8}, ordered=True
    )
    customer.emit_many(8)
    customer.settle()
    customer.emit_many(5)
    assert [len(numbers(each)) for each in hook.wait(4)] == [8, 4, 4, 4]
    hook.answer(200)
    customer.change(endpoint, batch=ONLY_WHEN_FULL | {"max_events": 7})
    customer.emit_many(6)
    assert len(numbers(hook.wait(5)[4])) == 7
