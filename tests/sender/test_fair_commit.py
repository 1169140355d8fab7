"""One customer's heavy or locked work does not hold up another's."""

import json
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from unittest.mock import Mock

import pytest
from msgspec import Raw

from dispatcher.client import Client
from dispatcher.common import pacing, patterns
from dispatcher.common.errors import Locked
from dispatcher.contract.inputs import NewEvent
from dispatcher.db import fair_commit, shares
from dispatcher.db.database import Database
from dispatcher.db.fair_commit import FairCommit
from dispatcher.engine import endpoint_filters, filters, lifecycle
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events.emitting import Emitter
from tests.support.costs import watching
from tests.support.waiting import wait_for

ON_POSTGRES = pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
URL = "https://never-called.loopback.test/"


def new_events(customer, count, data=b"1"):
    return [NewEvent(customer=customer.id, type="a", data=Raw(data)) for _ in range(count)]


@contextmanager
def locked(stack, statement):
    with stack.services.database.read() as connection:
        connection.exec_driver_sql(f"BEGIN; {statement}")
        try:
            yield
        finally:
            connection.exec_driver_sql("ROLLBACK")


@ON_POSTGRES
@pytest.mark.parametrize(
    ("endpoints", "count", "data"),
    [(30, 1, b"1"), (1, 300, b"1"), (1, 1, b'"%s"' % (b"x" * 900_000))],
    ids=["fan-out", "many", "large"],
)
def test_an_emit_does_not_wait_for_anothers_heavy_commit(start_stack, monkeypatch, endpoints, count, data):
    stack = start_stack(workers=0)
    heavy, small, emitter = stack.customer(), stack.customer(), Emitter(stack.services)
    for _ in range(endpoints):
        heavy.endpoint(URL)
    is_writing, may_finish, create = threading.Event(), threading.Event(), lifecycle.create

    def held_create(connection, routes, **options):
        if routes:
            is_writing.set()
            may_finish.wait()
        return create(connection, routes, **options)

    monkeypatch.setattr(lifecycle, "create", held_create)
    with ThreadPoolExecutor() as pool:
        try:
            batch = pool.submit(emitter.emit_batch, SYSTEM, new_events(heavy, count, data))
            assert is_writing.wait(30)
            assert pool.submit(emitter.emit, SYSTEM, *new_events(small, 1)).result(30).is_new
        finally:
            may_finish.set()
    assert len(batch.result()) * endpoints == len(heavy.deliveries())


@ON_POSTGRES
def test_a_locked_row_holds_up_only_its_customer_and_a_locked_table_is_refused(start_stack, sink):
    stack = start_stack()
    stuck, other, hook = stack.customer(), stack.customer(), sink.hook(400).hold()
    endpoint = stuck.endpoint(hook)
    other.endpoint(sink.hook(400))
    in_flight = stuck.emit()
    hook.wait()
    with (
        locked(stack, f"SELECT 1 FROM webhook_endpoints WHERE id = '{endpoint['id']}' FOR UPDATE"),
        ThreadPoolExecutor(12) as pool,
    ):
        hook.release()  # Recording this failure needs the row.
        waiting = [pool.submit(stack.api.request, "POST", "/v1/events", stuck.event()) for _ in range(12)]
        for _ in range(3):
            other.delivery(other.emit(), status="failed")
        assert {(each.result().status_code, each.result().json()["code"]) for each in waiting} == {
            (503, "locked")
        }
    stuck.delivery(in_flight, status="failed", attempt_count=1)

    with locked(stack, "LOCK TABLE webhook_events"):
        assert stack.api.post("/v1/events", other.event(), expect=503)["code"] == "locked"
        assert 'dispatcher_shed_total{reason="locked"} 13' in stack.api.request("GET", "/metrics").text
    assert len(stuck.deliveries() + other.deliveries()) == 4


@ON_POSTGRES
@pytest.mark.slow
def test_the_client_retries_an_emit_that_met_a_lock(start_stack):
    stack = start_stack(workers=0)
    customer = stack.customer()
    with Client(stack.url, stack.api.key) as client, ThreadPoolExecutor(1) as pool:
        with locked(stack, "LOCK TABLE webhook_events"):
            emitting = pool.submit(client.emit, **customer.event())
            wait_for(lambda: re.search(r'reason="locked"} [1-9]', stack.api.request("GET", "/metrics").text))
        accepted = emitting.result()
        assert [each.id for each in client.list_events()] == [accepted.id]


def test_a_list_of_patterns_is_read_once_and_never_walked(stack, customer, monkeypatch):
    customer.endpoint(URL, event_types=[f"kind{n}.*" for n in range(499)] + ["exact"], status="paused")
    read, walked = Mock(wraps=endpoint_filters.Patterns), Mock(wraps=patterns.matches)
    monkeypatch.setattr(endpoint_filters, "Patterns", read)
    monkeypatch.setattr(patterns, "matches", walked)
    wanted, unwanted = ["kind0.a", "kind498.a.b", "exact"], ["kind499.a", "kind1", "exact.not"]
    batch = [NewEvent(customer=customer.id, type=each, data=Raw(b"1")) for each in wanted + unwanted]
    Emitter(stack.services).emit_batch(SYSTEM, batch)
    assert {each["type"] for each in customer.deliveries()} == set(wanted)
    assert (read.call_count, walked.call_count) == (1, 0)


def test_a_long_value_is_neither_kept_nor_compared_whole():
    long = "x" * 900_000
    [test] = filters.compiled(json.dumps([{"path": "a", "op": "eq", "value": long}]))
    assert test.size < 1000
    payloads = (filters.Payload(json.dumps({"a": each}).encode()) for each in (long, long + "y"))
    assert list(map(test.holds, payloads)) == [True, False]


def test_a_filter_is_read_once_for_each_change_and_an_event_parsed_once_for_all(stack, customer, monkeypatch):
    wanted = [{"path": "n", "op": "in", "value": list(range(200))}] * 20
    first, *_ = [customer.endpoint(URL, filter=wanted, status="paused") for _ in range(5)]
    emitter, parsed, parse = Emitter(stack.services), [], filters.parse_exactly
    monkeypatch.setattr(filters, "parse_exactly", lambda text: parsed.append(text) or parse(text))
    emitter.emit_batch(SYSTEM, new_events(customer, 10, b'{"n": 7, "unread": [1, 2]}'))
    assert (len(parsed), parsed.count(b"7")) == (5 + 10, 10)
    with watching(stack.services) as (statements, _):
        emitter.emit(SYSTEM, *new_events(customer, 1, b'{"n": 7}'))
    assert [each for each, _ in statements if "CAST(webhook_endpoints.filter" in each] == []

    customer.change(first, filter=[{"path": "n", "value": 8}])  # In another process.
    event = emitter.emit(SYSTEM, *new_events(customer, 1, b'{"n": 8.0e0}')).event
    assert len(customer.deliveries(event=event.id)) == 5
    assert (
        len(customer.deliveries(event=emitter.emit(SYSTEM, *new_events(customer, 1, b'{"n": 7}')).event.id))
        == 4
    )


def test_a_large_batch_is_written_in_parts_and_steps_aside_between_them(start_stack, monkeypatch):
    stack = start_stack(workers=0)
    customer, steps = stack.customer(), []
    for _ in range(10):
        customer.endpoint(URL)
    monkeypatch.setattr(pacing, "_SLICE_SECONDS", -1)
    monkeypatch.setattr(pacing, "yield_in_order", lambda: steps.append(1))
    with watching(stack.services) as (statements, _):
        Emitter(stack.services).emit_batch(SYSTEM, new_events(customer, 200, b'"%s"' % (b"x" * 10_000)))
    inserts = re.findall(r"INSERT INTO (\w+)", " ".join(statement for statement, _ in statements))
    assert (inserts.count("webhook_events"), inserts.count("webhook_deliveries")) == (6, 11)
    assert len(steps) > 2000


@pytest.fixture
def fair(tmp_path):
    """Makes a FairCommit whose `write` holds a real connection."""

    def make(write, rows=lambda _: 1):
        def connected(items, is_shared):
            with database.read():
                return write(items, is_shared)

        return FairCommit(connected, rows, lambda: None)

    with closing(Database(f"sqlite:///{tmp_path}/test.db")) as database:
        yield make


def test_one_customer_cannot_take_all_the_transactions_for_those_who_go_alone(fair):
    started, may_finish = [], threading.Event()

    def write(items, is_shared):
        if is_shared:
            raise Locked("A row of the stuck customer's.")
        started.extend(items)
        return may_finish.wait() and items if items == ["stuck"] else items

    transactions = fair(write)
    with ThreadPoolExecutor(8) as pool:
        try:
            stuck = [pool.submit(transactions.commit, "stuck", "stuck") for _ in range(8)]
            wait_for(lambda: sum(each.done() for each in stuck) == 7)
            assert transactions.commit("free", "free") == "free"
        finally:
            may_finish.set()
    assert started == ["stuck", "free"]
    assert sum(isinstance(each.exception(), Locked) for each in stuck) == 7


def test_customers_who_wait_for_locks_neither_fail_groups_nor_take_the_transactions_of_large_writes(fair):
    stuck, may_finish, tried_to_share = [f"stuck {n}" for n in range(6)], threading.Event(), []

    def write(items, is_shared):
        if is_shared:
            tried_to_share.extend(items)
        if set(items) & set(stuck):
            if is_shared:
                raise Locked("A short lock timeout.")
            may_finish.wait()
        return items

    transactions = fair(write, lambda item: 1000 if item == "large" else 1)
    with ThreadPoolExecutor(len(stuck)) as pool:
        try:
            waiting = [pool.submit(transactions.commit, each, each) for each in stuck]
            wait_for(lambda: sum(each.done() for each in waiting) == 4)
            tried_to_share.clear()
            assert [transactions.commit(each, "other") for each in ("small", "large")] == ["small", "large"]
            with pytest.raises(Locked):
                transactions.commit(stuck[0], stuck[0])
            assert tried_to_share == ["small"]
        finally:
            may_finish.set()
    assert transactions.commit(stuck[0], stuck[0]) == stuck[0]


def test_a_customer_whose_lock_has_gone_shares_again_while_others_stay_locked(fair, monkeypatch):
    monkeypatch.setattr(fair_commit, "_LOCK_REMEMBERED_SECONDS", 0.5)
    stuck, waiting, may_finish = ["a", "b"], [], threading.Event()
    with_locks = {*stuck, "brief"}

    def write(items, is_shared):
        if with_locks.intersection(items):
            if is_shared:
                raise Locked("A short lock timeout.")
            waiting.extend(items)
            may_finish.wait()
        return items

    def is_written():
        with suppress(Locked):
            return transactions.commit("brief", "brief")

    transactions = fair(write)
    with ThreadPoolExecutor(len(stuck)) as pool:
        try:
            for each in stuck:
                pool.submit(transactions.commit, each, each)
            wait_for(lambda: len(waiting) == len(stuck))
            monkeypatch.setattr(shares.LOCKED, "wait", 0)
            assert not is_written()
            with_locks.remove("brief")
            wait_for(is_written)
        finally:
            may_finish.set()


def test_a_write_whose_group_met_anothers_lock_needs_no_transaction_of_its_own():
    calls = []

    def write(items, is_shared):
        calls.append(is_shared)
        if len(calls) == 1:
            raise Locked("Another customer's row.")
        return items

    assert FairCommit(write, lambda _: 1, lambda: None).commit("event", "bystander") == "event"
    assert calls == [True, True]


def test_an_ordered_endpoint_is_not_locked_while_payloads_are_written(stack, customer):
    customer.endpoint(URL, ordered=True, status="paused")
    with watching(stack.services) as (statements, _):
        Emitter(stack.services).emit_batch(SYSTEM, new_events(customer, 2))
    written = re.findall(r"(?:INSERT INTO|UPDATE) (webhook_\w+)", " ".join(each for each, _ in statements))
    assert written == ["webhook_events", "webhook_usage_changes", "webhook_endpoints", "webhook_deliveries"]


def test_wakeups_for_the_relay_do_not_hide_another_customers_live_event(start_stack, sink):
    stack, hook = start_stack(workers=0), sink.hook()
    never_polling = (
        "from gevent import monkey; monkey.patch_all()\n"
        "from dispatcher.cli import main; from dispatcher.worker import claimer, worker\n"
        "claimer._POLL_SECONDS = claimer._IDLE_POLL_SECONDS = worker._RELAY_POLL_SECONDS = 3600\n"
        "main(['worker'])"
    )
    stack.add_workers(command=[sys.executable, "-c", never_polling])
    customer = stack.customer()
    customer.endpoint(hook)
    customer.delivery(customer.emit(), status="succeeded")
    # As when someone schedules events all the time.
    stack.redis.client.rpush("webhook:wakeup:relay", *[1] * 10_000)
    customer.delivery(customer.emit(), status="succeeded")
