"""Where rows lie, and that an event's names stay unique across partitions."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import text

from bench import seed
from dispatcher.common import clock
from dispatcher.common.errors import Conflict
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.db import tables
from dispatcher.db.partitions import ddl, event_keys, layout
from dispatcher.db.partitions.layout import DAY, SECOND
from dispatcher.engine import routing
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.deliveries import deliveries
from dispatcher.operations.reports import metrics
from tests.partitions.history import URL, noon
from tests.support.costs import plan_of, rows_read, watching
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
NAMES = [{"id": "order-1"}, {"idempotency_key": "ключ 1"}, {"uid": "order-1"}]


def is_waiting_for_a_lock(history):
    with history.database.read() as connection:
        theirs = "datname = current_database() AND wait_event_type = 'Lock'"
        return connection.scalar(text(f"SELECT count(*) FROM pg_stat_activity WHERE {theirs}"))


def test_workers_make_partitions_ahead_and_only_final_deliveries_lie_in_them(history, sink):
    history.stack.add_workers(3)
    wait_for(
        lambda: (
            history.partitions()
            and history.partitions()[-1].end > clock.to_microseconds(clock.after(3 * 86400))
        )
    )
    found = history.partitions()
    assert [each.start for each in found[1:]] == [each.end for each in found[:-1]]
    assert {each.end - each.start for each in found} == {DAY}
    for worker in history.stack.workers:  # They would take a few seconds to learn of each other's.
        worker.stop()
    history.stack.add_workers()
    customer = history.customer(sink.hook(200, 400, 200))
    event = customer.emit(references=["order-1"], versions={"v2": {"n": 2}})
    delivery = customer.delivery(event, status="succeeded")
    assert [history.rows(each) for each in tables.LOG] == [(1, 0)] * 5
    customer.delivery(customer.emit(), status="failed")
    assert history.rows(tables.deliveries) == (1, 1)
    history.api.post(f"/v1/deliveries/{delivery['id']}/resend")
    assert len(customer.delivery(event, replay="succeeded")["attempts"]) == 2
    assert history.rows(tables.deliveries) == (0, 2)
    assert not history.stack.logged("worker_fault")


@pytest.mark.parametrize(
    ("days", "seconds"), [(0.00001, 10), (1, 14_400), (30, 86_400), (90, 86_400), (365, 432_000)]
)
def test_a_partition_is_as_long_as_suits_the_retention(days, seconds):
    assert ddl.width_for(days) == seconds * SECOND


def test_an_emit_needs_no_partition_even_if_its_own_has_just_been_dropped(history):
    customer = history.customer()
    history.emit(customer, 0)
    history.add_days(0)
    history.emit(customer, 0)
    with history.database.write() as connection:  # As by another process, so this one's list is out of date.
        for each in layout.existing(connection):
            for table in tables.LOG:
                connection.exec_driver_sql(f"DROP TABLE {each.name_in(table)}")
    history.emit(customer, 0)
    assert [history.rows(each) for each in (tables.events, tables.deliveries, tables.attempts)] == [
        (0, 2)
    ] * 3
    assert [each["status"] for each in customer.deliveries()] == ["succeeded"] * 2


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("first", [{}, {"deliver_at": "2020-01-01T00:00:00Z"}], ids=["dated", "default"])
def test_a_name_from_another_partition_is_taken(history, name, first):
    history.add_days(40)
    customer = history.customer()
    event = history.emit(customer, 40, **name, **first)
    with pytest.raises(Conflict):
        history.emit(customer, 0, **name, data={"n": 2})
    if "uid" in name:
        assert history.api.get(f"/api/v1/app/{customer.id}/msg/order-1")["id"] == event.id
    else:
        assert customer.emit(**name, **first)["id"] == event.id
    assert history.api.get(f"/v1/events/{event.id}")["verdicts"][0]["code"] == "delivered"
    if "id" not in name:
        assert history.emit(history.customer(), 0, **name).id != event.id


def test_one_of_our_own_ids_from_another_partition_is_taken(history):
    history.add_days(40)
    customer = history.customer()
    event = history.emit(customer, 40)
    assert customer.emit(id=event.id)["created_at"].startswith(str(event.created_at.date()))
    assert history.rows(tables.event_keys) == (0, 0)


@pytest.mark.parametrize("name", NAMES[:2])
def test_two_emits_of_one_name_on_either_side_of_midnight_make_one_event(history, name, monkeypatch):
    history.add_days(1)
    customer, store = history.customer(), routing.store

    def store_and_wait(*arguments):
        offer = store(*arguments)
        seen.append(pool.submit(customer.emit, **name))
        wait_for(lambda: is_waiting_for_a_lock(history))
        return offer

    seen = []
    monkeypatch.setattr(routing, "store", store_and_wait)
    with ThreadPoolExecutor() as pool:
        event = history.emit(customer, 1, result=None, **name)
    assert seen[0].result()["id"] == event.id
    assert sum(history.rows(tables.events)) == 1


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("stage", ["out of sight", "dropped", "gone"])
def test_an_expired_events_name_is_free_at_every_stage_of_its_removal(history, name, stage, monkeypatch):
    history.add_days(10)
    customer = history.customer()
    history.emit(customer, 10, references=["old"], **name)
    if stage == "out of sight":
        monkeypatch.setattr(ddl, "drop", lambda *_, **__: None)
    if stage == "dropped":
        monkeypatch.setattr(event_keys, "free_some_before", lambda *_: False)
    history.retain(5)
    assert sum(history.rows(tables.event_keys)) == (stage != "gone")
    event = history.emit(customer, 0, data={"n": 2}, **name)
    history.retain(5)
    assert history.api.get(f"/v1/events/{event.id}")["data"] == {"n": 2}
    assert [each["references"] for each in customer.deliveries()] == [[]]
    with pytest.raises(Conflict):
        history.emit(customer, 0, data={"n": 3}, **name)


@pytest.mark.parametrize("action", ["resend", "erase", "cancel"])
def test_an_action_that_waits_for_a_delivery_follows_it_to_its_partition(history, action):
    history.add_days(0)
    customer, api = history.customer(), history.api
    event = history.emit(customer, 0, result=None)
    [lease] = history.take(event)
    path = f"/v1/deliveries/{lease.delivery.id}"
    calls = {
        "resend": lambda: api.post(f"{path}/resend"),
        "erase": lambda: api.call("DELETE", f"/v1/events/{event.id}/data"),
        "cancel": lambda: api.post(f"{path}/cancel", expect=409),
    }
    with ThreadPoolExecutor() as pool:
        with history.database.write() as connection:
            history.record(connection, [lease])
            acting = pool.submit(calls[action])
            wait_for(lambda: is_waiting_for_a_lock(history))
        acting.result()
    after = api.get(path)
    assert (after["status"], after["replay"]) == ("succeeded", "pending" if action == "resend" else None)
    assert bool(after["resend_refusal"]) == (action == "erase")


def test_retries_recoveries_and_searches_reach_events_of_earlier_days(history, sink):
    history.add_days(60)
    customer, api = history.customer(hook := sink.hook()), history.api
    events = [history.emit(customer, day, references=["ORD-7"], channels=["eu"]) for day in range(60, 20, -2)]
    waiting = history.emit(customer, 19, result=None, references=["ORD-7"], channels=["eu"])
    late = customer.endpoint(late_hook := sink.hook())
    history.stack.add_workers()
    assert hook.wait()[0].event_id == waiting.id
    assert len(customer.delivery({"id": waiting.id}, status="succeeded")["attempts"]) == 1

    since = clock.rfc3339(clock.now() - timedelta(days=80))
    for endpoint, kind, count in ((late, "unrouted", 21), (customer.only_endpoint, "succeeded", 21)):
        begun = api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": since, "include": [kind]})
        assert begun["count"] == count
        wait_for(lambda begun=begun: api.get(f"/v1/recoveries/{begun['id']}")["succeeded"] == 21)
        assert len(customer.deliveries(recovery=begun["id"])) == 21
    assert sorted(each.event_id for each in late_hook.requests) == [each.id for each in (*events, waiting)]
    for filters in ({}, {"channel": "eu"}, {"reference": "ORD-7"}, {"status": "succeeded", "limit": 4}):
        assert [each["references"] for each in customer.deliveries(**filters)] == [["ORD-7"]] * 42
    assert not history.stack.logged("worker_fault")


def test_erasing_a_customer_leaves_no_row_in_any_partition(history):
    history.add_days(30)
    customer = history.customer()
    for day, result in ((30, "succeeded"), (10, "failed"), (0, None)):
        history.emit(customer, day, result, id=f"own-{day}", references=["a"], versions={"v2": {}})
    history.api.call("DELETE", f"/v1/customers/{customer.id}")
    assert [history.rows(each) for each in (*tables.LOG, tables.event_keys)] == [(0, 0)] * 6


def test_the_metrics_show_the_partitions(history):
    def gauges():
        found = re.findall(
            r"^dispatcher_log_(\w+) (.*)", metrics.render(history.services, SYSTEM).decode(), re.M
        )
        return {name: float(value) for name, value in found}

    before = gauges()
    assert (before["partitions"], before["partitions_ahead_seconds"]) == (0, 0)
    history.add_days(2, -1)
    history.add_days(-3, -3)
    after = gauges()
    assert after["partitions"] == 5
    assert 86_000 < after["partitions_ahead_seconds"] <= 2 * 86_400
    assert after["bytes"] > before["bytes"] > 0


def test_workers_that_do_not_own_the_tables_still_deliver(history, sink):
    url, role = history.services.settings.database_url, f"writer_{uuid.uuid4().hex}"
    with history.database.write() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {role} LOGIN")
        for kind in ("TABLES", "SEQUENCES"):
            connection.exec_driver_sql(f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {role}")
    history.stack.add_workers(DATABASE_URL=url.replace("//postgres@", f"//{role}@"))
    customer = history.customer(sink.hook())
    customer.delivery(customer.emit(), status="succeeded")
    assert wait_for(lambda: history.stack.logged("partition_refused"))[0]["reason"]
    assert not history.stack.logged("worker_fault")


def test_own_ids_that_look_like_ours_do_not_change_the_look_up(history):
    history.add_days(0)
    customer = history.customer()
    with watching(history.services) as (statements, _):
        for digit in "19f":
            history.emit(customer, 0, None, id=f"evt_{digit * 33}")
    assert len({each for each, _ in statements if each.startswith("SELECT webhook_events.id")}) == 1


def test_a_page_of_a_long_partition_steps_over_no_other_day(history):
    history.api.post("/v1/endpoints", {"customer": "c0", "url": URL})
    start = clock.to_microseconds(noon(10)) // DAY * DAY
    with history.database.write() as connection:
        ddl.create(connection, layout.Partition(start, start + 9 * DAY))
    values = seed.values_for(range(5000), "c", 1, "succeeded", failed_in_101=0)
    seed.large_log(history.database, values | {"step": 30, "now": noon(8)})
    history.emit(history.customer(), 2)
    with watching(history.services) as (statements, _):
        assert (
            len(
                deliveries.list_deliveries(
                    history.services, SYSTEM, DeliveryQuery(until=noon(2) + timedelta(hours=1))
                ).data
            )
            == 50
        )
    with history.database.read() as connection:
        assert max(rows_read(connection, plan_of(connection, *each)) for each in statements) < 500
