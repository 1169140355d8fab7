import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice

import pytest
from standardwebhooks import Webhook

from bench import load
from dispatcher.client import Client
from dispatcher.common import clock
from dispatcher.db import tables
from dispatcher.web.api import ROUTES
from tests.destinations.consumers import acknowledge, poll
from tests.integration import ONE_DATABASE
from tests.pages.visitors import hidden_fields, staff_visitor, words
from tests.support.api import Api
from tests.support.faults import Address
from tests.support.processes import DISPATCHER, free_port, is_listening
from tests.support.queues import only_shard
from tests.support.waiting import wait_for


def add(customer, **settings):
    return customer.endpoint(None, kind="poll", **settings)


def numbers(messages):
    return [json.loads(each["body"])["data"]["n"] for each in messages]


def with_token(stack, endpoint):
    return Api(stack.url, stack.api.post(f"/v1/endpoints/{endpoint['id']}/poll-token")["token"])


def is_asked(customer, endpoint):
    return wait_for(lambda: customer.reread(endpoint)["polled_at"])


def test_consumers_share_it_and_never_get_the_same_message(customer, api):
    endpoint = add(customer)
    customer.emit_many(300)
    assert numbers(poll(api, endpoint)) == list(range(50))
    with ThreadPoolExecutor(8) as pool:
        pages = list(pool.map(lambda _: numbers(poll(api, endpoint, limit=10)), range(30)))
    assert sorted(each for page in pages for each in page) == list(range(50, 300))


def test_a_lease_that_ends_offers_it_again_and_any_receipt_settles_it_once(customer, api):
    endpoint, event = add(customer), customer.emit()
    first = poll(api, endpoint, lease=0.05)
    second = poll(api, endpoint, wait=30)
    assert "Fetched at" in customer.verdicts(event)[0]["summary"]
    for _ in range(2):
        acknowledge(api, endpoint, [*first, {"receipt": "att_unknown"}])
    delivery = customer.delivery(event, status="succeeded", attempt_count=2, interruption_count=0, busy=None)
    assert [each["error_code"] for each in delivery["attempts"]] == [None, "unacknowledged"]

    api.post(f"/v1/deliveries/{delivery['id']}/resend")
    acknowledge(api, endpoint, first + second)  # Neither stands for the resend.
    acknowledge(api, endpoint, poll(api, endpoint))
    customer.delivery(event, replay="succeeded", attempt_count=3, finished_at=delivery["finished_at"])


def test_an_ordered_endpoint_goes_to_one_consumer_at_a_time(customer, api):
    endpoint = add(customer, ordered=True)
    customer.emit_many(5)
    held = poll(api, endpoint, limit=2)
    acknowledge(api, endpoint, held[:1])
    assert poll(api, endpoint) == []
    acknowledge(api, endpoint, held[1:])
    assert numbers(poll(api, endpoint)) == [2, 3, 4]


def test_a_message_that_crashes_its_consumer_fails_alone(customer, api):
    endpoint = add(customer, ordered=True)
    customer.emit_many(3)

    def consume():
        found = poll(api, endpoint, lease=0.01)
        acknowledge(api, endpoint, [] if 0 in numbers(found) else found)
        return not customer.deliveries(status="pending")

    wait_for(consume)
    assert [each["status"] for each in customer.deliveries()] == ["succeeded", "succeeded", "failed"]


def test_waiting_uses_no_attempt_and_the_verdict_says_since_when_nobody_has_asked(stack, customer, api):
    endpoint, event = add(customer), customer.emit()
    [verdict] = customer.verdicts(event)
    assert (verdict["code"], "Nobody has asked since the endpoint was added" in verdict["summary"]) == (
        "awaiting_poll",
        True,
    )
    with stack.services.database.write() as connection:
        its = tables.endpoints.update().where(tables.endpoints.c.id == endpoint["id"])
        connection.execute(its, {"polled_at": datetime(2026, 1, 2, tzinfo=UTC)})
    assert "Nobody has asked since 2026-01-02" in customer.verdicts(event)[0]["summary"]
    customer.delivery(event, status="pending", attempt_count=0)


def test_a_response_is_bounded_and_a_scheduled_event_waits(customer, api):
    endpoint = add(customer)
    customer.emit(deliver_at=clock.after(3600).isoformat())
    for _ in range(5):
        customer.emit(data="x" * 1_000_000)
    assert [len(poll(api, endpoint)) for _ in range(3)] == [4, 1, 0]


def test_a_recovery_finds_what_was_in_a_consumers_hands_when_it_was_disabled(customer, api):
    endpoint = add(customer, ordered=True)
    customer.emit_many(3)
    poll(api, endpoint, limit=2, lease=40_000)
    for status in ("disabled", "active"):
        customer.change(endpoint, status=status)
    assert (
        api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": "2020-01-01T00:00:00Z"})["count"] == 3
    )
    assert numbers(poll(api, endpoint, wait=30)) == [0, 1, 2]


def test_lifting_the_customers_rate_limit_releases_it(customer, api):
    endpoint = add(customer)
    customer.emit_many(3)
    for limit, wanted in ((0.001, [0]), (0.001, []), (None, [1, 2])):
        api.call("PUT", f"/v1/customers/{customer.id}", {"rate_limit": limit})
        assert numbers(poll(api, endpoint)) == wanted


@ONE_DATABASE
def test_later_tries_back_off_a_damaged_row_holds_up_no_other_and_no_alert_counts_them(start_stack):
    stack = start_stack(workers=0, DISPATCHER_RETRY_BASE=600, DISPATCHER_RETRY_CAP=3600)
    customer, api = stack.customer(), stack.api
    endpoint, (damaged, sound) = add(customer), customer.emit_many(2)
    with stack.services.database.write() as connection:
        connection.execute(
            tables.events.update().where(tables.events.c.id == damaged["id"]), {"data": b'"\xff"'}
        )
    for _ in range(2):
        assert numbers(wait_for(lambda: poll(api, endpoint, lease=0.001))) == [1]
    wait_for(lambda: customer.verdicts(sound)[0]["code"] == "retrying")
    assert poll(api, endpoint) == []
    gauges = re.findall(
        r"^dispatcher_(?:backlog|awaiting_poll) (.*)", api.request("GET", "/metrics").text, re.MULTILINE
    )
    assert gauges == ["0.0", "2.0"]


def test_a_token_reaches_two_routes_of_one_endpoint_until_it_is_replaced(stack, customer, api, sink):
    endpoint, other, webhook = add(customer), add(customer), customer.endpoint(sink.hook())
    consumer, event = with_token(stack, endpoint), customer.emit()
    poll(consumer, other, expect=404)
    assert poll(api, webhook, expect=409)["code"] == "not_polled"
    poll(stack.api_with("emit"), endpoint, expect=403)
    for route in (each for each in ROUTES if each.permission != "poll"):
        path = re.sub("<.*>", endpoint["id"], route.path.replace("<customer_id>", customer.id))
        assert consumer.request(route.method, path, {}).status_code in (403, 422), route.path
    acknowledge(consumer, endpoint, poll(api, other))
    customer.delivery(event, other, status="pending")
    assert len(poll(consumer, endpoint)) == 1

    with ThreadPoolExecutor() as pool:
        third = add(customer)
        waiting = pool.submit(poll, with_token(stack, third), third, expect=401, wait=30)
        is_asked(customer, third)
        successor, _ = with_token(stack, third), customer.emit()
        waiting.result()
    assert len(poll(successor, third)) == 1
    customer.change(third, status="disabled")
    assert poll(successor, third, expect=409)["code"] == "endpoint_disabled"
    api.delete(f"/v1/endpoints/{third['id']}")
    poll(successor, third, expect=401)


@ONE_DATABASE
def test_a_double_click_makes_one_token_and_support_makes_none(stack, customer, portal):
    endpoint = add(customer)
    path = f"endpoints/{endpoint['id']}/consume"
    form, stale = hidden_fields(portal.get(path)), hidden_fields(portal.get(path))
    [token] = {re.search(r"dpt_\w+", portal.post(path, **form).text)[0] for _ in range(2)}
    assert "It has a token already" in words(portal.get(path))
    assert "has changed since" in words(portal.post(path, **stale))
    staff_visitor(stack).post(f"customers/{customer.id}/{path}", 403)
    assert (poll(Api(stack.url, token), endpoint), token in portal.get(path).text) == ([], False)


@pytest.mark.slow
def test_long_polls_hold_no_connection_and_need_no_redis_and_no_worker(start_stack):
    stack = start_stack(workers=0)
    customer = stack.customer()
    for has_redis in (True, False):
        endpoints = [
            add(customer, event_types=[str(has_redis)]) for _ in range(40)
        ]  # More than the pool has.
        if not has_redis:
            stack.redis.stop()
        with ThreadPoolExecutor(40) as pool:
            waiting = [pool.submit(poll, stack.api, each, wait=30) for each in endpoints]
            assert all(is_asked(customer, each) for each in endpoints)
            customer.emit(str(has_redis))
            assert [len(each.result()) for each in waiting] == [1] * 40


@ONE_DATABASE
def test_an_emit_announces_itself_to_long_polls(stack, customer):
    endpoint, announced = add(customer), only_shard(stack.services).hear_of_polled()
    assert next(announced) == []
    customer.emit()
    assert [endpoint["id"]] in announced


@ONE_DATABASE
@pytest.mark.slow
def test_a_consumer_that_has_hung_up_is_handed_nothing_and_a_stopping_server_answers_the_rest(start_stack):
    stack = start_stack(workers=0)
    customer = stack.customer()
    endpoint = add(customer)
    with socket.create_connection(("127.0.0.1", stack.port)) as gone:
        headers = {"Authorization": f"Bearer {stack.api.key}"}
        gone.sendall(load.post(f"/v1/endpoints/{endpoint['id']}/poll", b'{"wait": 30}', headers))
        is_asked(customer, endpoint)
        gone.shutdown(socket.SHUT_WR)
        event = customer.emit()
        assert gone.makefile("rb").read().endswith(b'{"data":[]}')
    customer.delivery(event, attempt_count=0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(poll, stack.api, idle := add(customer), wait=30)
        is_asked(customer, idle)
        stack.web.stop()
        assert waiting.result() == []


@ONE_DATABASE
def test_the_iterator_acknowledges_only_what_its_loop_has_finished(stack, customer):
    with Client(stack.url, stack.api.key) as admin:
        endpoint = admin.create_endpoint(customer=customer.id, kind="poll")
        token = admin.create_poll_token(endpoint.id).token
    emitted = customer.emit_many(5)
    with Client(stack.url, token) as client:
        seen = [
            Webhook(endpoint.secret).verify(each.body, each.headers)["id"]
            for each in islice(client.messages(endpoint.id, limit=2), 4)
        ]
    assert seen == [each["id"] for each in emitted[:4]]
    assert [each["event"] for each in customer.deliveries(status="succeeded")] == seen[2::-1]


@ONE_DATABASE
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
@pytest.mark.slow
def test_listen_forwards_through_a_lost_connection_and_cleans_up(start_stack, sink, number):
    stack, hook = start_stack(workers=0), sink.hook(200, 200, 500)
    customer = stack.customer()
    abandoned = add(customer, metadata={"made_by": "dispatcher listen"})
    with stack.services.database.write() as connection:
        connection.execute(tables.endpoints.update(), {"polled_at": clock.after(-2 * 86400)})
    command = [
        *DISPATCHER,
        "listen",
        "--customer",
        customer.id,
        "--forward",
        hook.url.removeprefix("http://"),
    ]
    listening = stack.spawn(
        "listen",
        command,
        DISPATCHER_URL=stack.url,
        DISPATCHER_CLIENT_KEY=stack.api_with("customer", customer.id).key,
    )
    secret = listening.wait_until(lambda: re.search(r"whsec_\S+", listening.output))[0]
    stack.api.get(f"/v1/endpoints/{abandoned['id']}", expect=404)
    customer.delivery(customer.emit(), status="succeeded")

    stack.web.kill()
    listening.wait_until(lambda: "Lost the dispatcher" in listening.output and not is_listening(stack.port))
    stack.web.start()
    listening.wait_until(lambda: "Connected again" in listening.output)
    accepted, refused = customer.emit_many(2)
    listening.wait_until(
        lambda: re.search(rf"{refused['id']}  invoice.paid  500 in .*come again", listening.output)
    )
    assert Webhook(secret).verify(hook.requests[1].body, hook.requests[1].headers)["id"] == accepted["id"]
    assert (listening.stop(number), stack.api.every("/v1/endpoints")) == (0, [])


@ONE_DATABASE
def test_listen_holds_an_event_until_the_local_server_runs(stack, customer, sink):
    hook, port = sink.hook(), free_port()
    url = hook.url.replace(str(sink.server_port), str(port))
    command = [*DISPATCHER, "listen", "--customer", customer.id, "--forward", url]
    listening = stack.spawn(
        customer.id, command, DISPATCHER_URL=stack.url, DISPATCHER_CLIENT_KEY=stack.api.key
    )
    listening.wait_until(lambda: "whsec_" in listening.output)
    event = customer.emit()
    listening.wait_until(lambda: "Your server is not running" in listening.output)
    with Address(sink.server_port, port):
        customer.delivery(event, status="succeeded", attempt_count=1)
    listening.stop()
