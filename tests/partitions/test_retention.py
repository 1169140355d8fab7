"""Old rows go out of sight on time, and with their partitions when those can be dropped."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import chain, repeat

import psycopg
import pytest
from sqlalchemy import text

from bench import seed
from dispatcher.common import clock
from dispatcher.common.errors import Locked, NotFound
from dispatcher.db import tables
from dispatcher.db.database import Database
from dispatcher.db.partitions import ddl
from dispatcher.db.partitions.layout import DAY
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries import attempts
from dispatcher.operations.installation import secret_key
from dispatcher.operations.reports import stats
from dispatcher.worker import partitions, retention
from tests.pages.visitors import Visitor, new_account, words
from tests.partitions.history import URL, noon
from tests.support.costs import watching
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def days_back_to(moment):
    return (clock.now() - moment) / timedelta(days=1)


@contextmanager
def holding(history, statement):
    """A transaction that keeps the locks of its statement."""
    with psycopg.connect(history.services.settings.database_url) as connection:
        connection.execute(statement)
        yield


def test_a_row_goes_out_of_sight_at_its_time_though_its_partition_stays(history):
    history.add_days(10)
    customer, api = history.customer(), history.api
    old = [history.emit(customer, 10, each, references=["ORD-1"]) for each in ("succeeded", "failed")]
    details = [api.get(f"/v1/deliveries/{each['id']}") for each in customer.deliveries()]
    new = history.emit(customer, 10)
    history.retain(days_back_to(new.created_at) + 0.9 / 86400)
    assert [each["id"] for each in api.every("/v1/events", customer=customer.id)] == [new.id]
    assert [each["event"] for each in customer.deliveries()] == [new.id]
    assert history.rows(tables.events)[0] == 3
    staff = Visitor(history.stack)
    staff.sign_in(new_account(history.stack))
    for event, delivery in zip(old, details[::-1], strict=True):
        for path in (f"events/{event.id}", f"deliveries/{delivery['id']}"):
            api.get(f"/v1/{path}", expect=404)
        with pytest.raises(NotFound):
            attempts.body(history.services, SYSTEM, delivery["attempts"][0]["id"])
        api.post(f"/v1/deliveries/{delivery['id']}/resend", expect=404)
        assert "invoice.paid" not in words(staff.get("search", q=event.id))
    assert "invoice.paid" not in words(staff.get("search", q="ORD-1"))
    assert "invoice.paid" in words(staff.get("search", q=new.id))
    assert stats.status(history.services, SYSTEM).dead_letters.count == 0
    history.retain(90)
    api.get(f"/v1/events/{old[0].id}", expect=404)


def test_a_day_is_dropped_and_what_outlives_it_stays(history):
    history.add_days(10)
    customer, api = history.customer(), history.api
    history.emit(customer, 10, references=["a"], versions={"v2": {}}, idempotency_key="old")
    retried = history.emit(customer, 10, result=None)
    with history.on(9):
        history.attempt(retried)
    waiting = history.emit(customer, 10, result=None)
    scheduled = history.emit(customer, 10, None, deliver_at=clock.rfc3339(noon(-1)), idempotency_key="later")
    kept = history.emit(customer, 2)
    history.retain(5)
    assert history.partitions()[0].start // DAY == clock.to_microseconds(noon(5)) // DAY
    assert {each["event"] for each in customer.deliveries()} == {scheduled.id, kept.id}
    api.get(f"/v1/events/{waiting.id}", expect=404)
    history.api.call("DELETE", "/v1/customers/_system")  # It has the warning of the expiry.
    assert [history.rows(each) for each in tables.LOG] == [(1, 1), (0, 0), (0, 0), (1, 1), (1, 0)]
    assert history.rows(tables.event_keys) == (0, 1)


def test_a_waiting_delivery_is_cancelled_a_round_before_it_goes(history):
    history.add_days(3)
    customer = history.customer()
    event = history.emit(customer, 3, result=None)
    history.retain(days_back_to(event.created_at))
    assert [(each["status"], each["cause"]) for each in customer.deliveries()] == [("cancelled", "expired")]
    history.retain(days_back_to(event.created_at))
    assert customer.deliveries() == []


def test_a_recovery_keeps_the_outcomes_of_a_dropped_day(history):
    history.add_days(10)
    customer, api = history.customer(), history.api
    events = [history.emit(customer, 10, "failed") for _ in range(2)]
    begun = api.post(
        f"/v1/endpoints/{customer.only_endpoint['id']}/recover", {"since": clock.rfc3339(noon(11))}
    )
    for event, result in zip(events, ("succeeded", "failed"), strict=True):
        history.attempt(event, result)
    before = api.get(f"/v1/recoveries/{begun['id']}")
    assert (before["succeeded"], before["failed"], history.rows(tables.deliveries)) == (1, 1, (1, 1))
    history.retain(5)
    assert (api.get(f"/v1/recoveries/{begun['id']}"), history.rows(tables.deliveries)) == (before, (0, 0))


def test_shorter_retentions_delete_rows_from_every_partition(history):
    history.add_days(60)
    short, other = history.customer(), history.customer()
    history.api.call("PUT", f"/v1/customers/{short.id}", {"retention_days": 20, "payload_retention_days": 5})
    for customer in (short, other):
        for day in (60, 40, 25, 10, 1):
            history.emit(customer, day, idempotency_key=f"day-{day}")
    history.retain(90)
    left = history.api.every("/v1/events", customer=short.id)
    assert [(each["idempotency_key"], bool(each["erased_at"])) for each in left] == [
        ("day-1", False),
        ("day-10", True),
    ]
    assert [history.rows(each) for each in (tables.events, tables.attempts, tables.event_keys)] == [
        (7, 0)
    ] * 3


@pytest.mark.parametrize(
    "statement",
    [
        "LOCK webhook_attempts, webhook_events IN ACCESS SHARE MODE",
        "LOCK ONLY webhook_attempts IN ACCESS SHARE MODE",
    ],
    ids=["a backup", "a long query"],
)
def test_a_drop_gives_way_and_a_later_round_finishes_it(history, statement):
    history.add_days(10, 10)
    customer = history.customer()
    old = history.emit(customer, 10)
    with holding(history, statement):
        history.retain(5)  # It would never return if it waited.
        ddl.create_ahead(history.database, 90)
        history.emit(customer, 0)
        assert history.rows(tables.events) == (2, 0)
        history.api.get(f"/v1/events/{old.id}", expect=404)
    history.retain(5)
    assert history.rows(tables.events) == (1, 0)


def test_a_drop_never_asks_for_a_whole_tables_lock_during_a_backup(history):
    history.add_days(10, 10)
    with (
        holding(history, "LOCK webhook_attempts IN ACCESS SHARE MODE"),
        watching(history.services) as (statements, _),
        pytest.raises(Locked) as raised,
    ):
        ddl.drop(history.database, history.partitions()[0])
    assert raised.value.__cause__ is None  # It did not come from a wait in the database.
    assert not [each for each, _ in statements if each.startswith("DROP")]


def test_any_number_of_processes_make_and_drop_partitions(history):
    history.add_days(14, 8)

    def one_round(_):
        with closing(Database(history.services.settings.database_url)) as database:
            ddl.create_ahead(database, 7)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(one_round, range(4)))
    with ThreadPoolExecutor(4) as pool:
        settings = history.services.settings
        workers = [Services(replace(settings, retention_days=7), for_worker=True) for _ in range(4)]
        list(pool.map(partitions.remove_expired, workers))
        partitions.remove_expired(workers[0])  # Each may have given way to another.
        for each in workers:
            each.close()
    today = clock.to_microseconds(clock.now()) // DAY
    assert [each.start // DAY - today for each in history.partitions()] == [0, 1, 2, 3]


def test_dropping_a_day_writes_a_small_part_of_the_wal_that_deleting_it_does(history):
    history.api.post("/v1/endpoints", {"customer": "c0", "url": URL})
    values = seed.values_for(range(20_000), "c", 1, "succeeded", failed_in_101=0)
    seed.large_log(history.database, values | {"step": 8.64, "now": noon(8) + timedelta(hours=11.99)})
    first, second = history.partitions()[-2:]

    def wal_of(step):
        with history.database.read() as connection:
            start = connection.scalar(text("SELECT pg_current_wal_insert_lsn()"))
            step()
            return connection.scalar(text(f"SELECT pg_current_wal_insert_lsn() - '{start}'"))

    history.retain(days_back_to(clock.from_microseconds(first.start)))
    dropping = wal_of(lambda: history.retain(days_back_to(clock.from_microseconds(first.end))))
    assert history.partitions() == [second]
    deleting = wal_of(lambda: retention.remove_before(history.services, clock.from_microseconds(second.end)))
    assert history.rows(tables.events) == (0, 0)
    assert dropping < deleting / 20


def test_a_customers_payloads_are_erased_by_a_sweep_that_passes_midnight(history, monkeypatch):
    history.add_days(6)
    customer = history.customer()
    history.api.call("PUT", f"/v1/customers/{customer.id}", {"payload_retention_days": 1})
    events = [history.emit(customer, day) for day in (6, 5)]
    cutoffs = chain([noon(6) + timedelta(hours=11)], repeat(noon(5) + timedelta(hours=11)))
    monkeypatch.setattr(retention, "_cutoff", lambda _: next(cutoffs))
    for _ in range(2):
        retention.erase_expired(history.services)
    assert [history.api.get(f"/v1/events/{each.id}")["data"] for each in events] == [None, None]


def test_a_row_that_cannot_be_deleted_stops_no_other_removal(history, monkeypatch):
    history.add_days(10)
    customer = history.customer()
    damaged, *_ = [history.emit(customer, 10, "failed") for _ in range(3)]
    monkeypatch.setattr(partitions, "_ROWS_AT_ONCE", 1)
    with history.database.write() as connection:
        connection.exec_driver_sql(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE 'damaged' USING ERRCODE = 'XX001'; END $$;"
            " CREATE TRIGGER refuse BEFORE DELETE ON webhook_deliveries_default FOR EACH ROW"
            f" WHEN (OLD.event_id = '{damaged.id}') EXECUTE FUNCTION refuse()"
        )
    history.retain(5)
    assert [history.rows(each) for each in (tables.events, tables.deliveries)] == [(0, 0), (0, 1)]
    assert customer.deliveries() == []


def test_a_new_key_rewrites_every_partition_once(history):
    history.add_days(40)
    customer = history.customer()
    events = [history.emit(customer, day) for day in (50, 40, 20, 0)]
    settings = replace(history.services.settings, encrypt_payloads=True)
    with closing(Services(settings)) as services:
        assert [secret_key.reencrypt_all(services, SYSTEM)["events"] for _ in range(2)] == [4, 0]
    assert [history.api.get(f"/v1/events/{each.id}")["data"] for each in events] == [{"n": 1}] * 4


def test_a_drop_succeeds_while_short_transactions_never_leave_the_partition_alone(history):
    history.add_days(10, 10)
    is_done = threading.Event()

    def read_on():
        while not is_done.is_set():
            with holding(history, "SELECT FROM webhook_attempts FULL JOIN pg_sleep(0.02) ON true"):
                pass

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_on) for _ in range(4)]
        try:
            wait_for(lambda: history.retain(5) or not history.partitions())
        finally:
            is_done.set()
    assert [each.exception() for each in readers] == [None] * 4
