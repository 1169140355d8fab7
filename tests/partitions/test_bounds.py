"""How many partitions a statement locks, in a log of 120 days."""

import re
from functools import partial

import pytest

from dispatcher.common import clock
from dispatcher.contract.inputs import DeliveryQuery, EventQuery, NewRecovery, Resend, StatsQuery
from dispatcher.db.partitions import days
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.operations.deliveries import attempts, deliveries, expiry, recoveries
from dispatcher.operations.events import events, lookups
from dispatcher.operations.reports import backlogs, metrics, overview, search, stats
from dispatcher.worker import reconciler
from tests.partitions.history import History, noon
from tests.support.costs import watching
from tests.support.queues import rebuild, relay
from tests.support.stack import Stack

pytestmark = pytest.mark.slow
_LOCKED = (
    "SELECT CAST(relation AS regclass) FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL"
)


@pytest.fixture(scope="module")
def history(postgres, tmp_path_factory):
    """`busy` has an event on each day, and `quiet` three in all."""
    with Stack(postgres.create_database(), tmp_path_factory.mktemp("stack"), workers=0) as stack:
        history = History(stack)
        history.add_days(119)
        history.busy, history.quiet = history.customer(), history.customer()
        for day in range(119, -1, -1):
            history.emit(history.busy, day, references=["ORD-1"])
        history.old = history.emit(history.quiet, 100, idempotency_key="key", uid="uid", references=["ORD-2"])
        history.own = history.emit(history.quiet, 70, id="own", type="rare")
        history.failed = history.emit(history.quiet, 40, "failed")
        yield history


def partitions_of(history, step):
    """The time partitions that each of its statements locks."""
    with watching(history.services) as (statements, _):
        step()
    found = []
    with history.database.read() as connection:
        for statement, values in statements:
            if re.match("SELECT|WITH|UPDATE|DELETE", statement):
                connection.exec_driver_sql("BEGIN")
                connection.exec_driver_sql(f"EXPLAIN {statement}", values)
                names = " ".join(connection.exec_driver_sql(_LOCKED).scalars())
                connection.exec_driver_sql("ROLLBACK")
                found.append(set(re.findall(r"_(\d{8})000000_86400\b", names)))
    assert found
    return found


def in_all(history, steps):
    return {name: len(set().union(*partitions_of(history, step))) for name, step in steps.items()}


def test_the_count_sees_a_statement_that_is_not_narrowed(history):
    def read_all():
        with history.database.read() as connection:
            connection.exec_driver_sql("SELECT count(*) FROM webhook_events")

    assert in_all(history, {"all": read_all}) == {"all": 121}


def test_a_lookup_touches_one_day(history):
    services, quiet = history.services, history.quiet
    [delivery] = quiet.deliveries(event=history.old.id)
    [attempt] = deliveries.get(services, SYSTEM, delivery["id"]).attempts
    theirs = Actor("portal", "customer", quiet.id)
    steps = {
        "our id": partial(events.get, services, SYSTEM, history.old.id),
        "its own id": partial(events.get, services, SYSTEM, "own"),
        "uid": partial(events.named, services, theirs, "uid"),
        "key": partial(history.emit, quiet, 0, None, idempotency_key="key", uid="uid", references=["ORD-2"]),
        "typed key": partial(lookups.resolve, services, SYSTEM, event="key"),
        "delivery": partial(deliveries.get, services, SYSTEM, delivery["id"]),
        "attempt": partial(attempts.get, services, SYSTEM, history.old.id, attempt.id),
        "bodies": partial(attempts.bodies, services, SYSTEM, delivery["id"]),
        "an event's log": partial(deliveries.list_deliveries, services, SYSTEM, DeliveryQuery(event="own")),
    }
    assert in_all(history, steps) == dict.fromkeys(steps, 1)


def test_a_worker_touches_only_the_day_of_what_it_sends(history):
    services, customer = history.services, history.customer()
    event = history.emit(customer, 30, result=None)
    steps = {
        "rebuild": partial(rebuild, services),
        "sweep": partial(reconciler.sweep, services),
        "relay": lambda: (
            services.queues.mark_due({customer.only_endpoint["id"]: customer.id}, requeue=True),
            relay(services),
        ),
        "expiry": partial(expiry.warn, services),
        "metrics": partial(metrics.render, services, SYSTEM),
        "cleanups": partial(backlogs.list_cleanups, services, SYSTEM),
    }
    assert in_all(history, steps) == dict.fromkeys(steps, 0)
    assert in_all(history, {"send": partial(history.attempt, event)}) == {"send": 1}


@pytest.mark.parametrize(
    ("operation", "query"), [(events.list_events, EventQuery), (deliveries.list_deliveries, DeliveryQuery)]
)
def test_a_page_touches_a_few_days_on_which_its_list_has_rows(history, operation, query):
    def load(shown, **filters):
        assert len(operation(history.services, SYSTEM, query(**filters)).data) == shown

    steps = {
        "busy": partial(load, 2, customer=history.busy.id, limit=2),
        "long ago": partial(load, 2, customer=history.busy.id, limit=2, until=noon(80)),
        "quiet": partial(load, 3, customer=history.quiet.id),
        "rare type": partial(load, 1, type="rare"),
        "nobody": partial(load, 0, customer="nobody"),
    }
    if query is DeliveryQuery:
        steps["endpoint"] = partial(load, 3, endpoint=history.quiet.only_endpoint["id"])
        steps["failed"] = partial(load, 1, status="failed", customer=history.quiet.id)
    found = in_all(history, steps)
    assert max(found.pop("busy"), found.pop("long ago")) <= days.MOST_AT_ONCE + 2
    assert max(found.values()) <= 7, found


def test_no_statement_of_any_search_count_or_retention_touches_more_than_a_few_days(history):
    services, busy = history.services, history.busy
    endpoint, everything = busy.only_endpoint["id"], partial(NewRecovery, since=clock.EPOCH, dry_run=True)
    [failed] = history.quiet.deliveries(status="failed")
    steps = {
        "full page": partial(
            deliveries.list_deliveries, services, SYSTEM, DeliveryQuery(limit=250, with_count=True)
        ),
        "channel": partial(deliveries.list_deliveries, services, SYSTEM, DeliveryQuery(channel="none")),
        "reference": partial(events.list_events, services, SYSTEM, EventQuery(reference="ORD-2")),
        "pattern": partial(lookups.resolve, services, SYSTEM, types=["invoice.*"]),
        "stats": partial(stats.of_endpoint, services, SYSTEM, endpoint, StatsQuery()),
        "overview": partial(overview.of_installation, services, SYSTEM),
        "resend": partial(deliveries.resend, services, SYSTEM, failed["id"], Resend()),
        "retention": partial(history.retain, 365),
    }
    for typed in ("ORD-1", "order 2", "key", history.old.id, "bat_" + "0" * 32):
        steps[typed] = partial(search.search, services, SYSTEM, typed)
    for kind in ("failed", "succeeded", "unrouted"):
        steps[kind] = partial(
            recoveries.recover_endpoint, services, SYSTEM, endpoint, everything(include=(kind,))
        )
    most = {name: max(map(len, partitions_of(history, step))) for name, step in steps.items()}
    assert max(most.values()) <= days.MOST_AT_ONCE + 1, most
