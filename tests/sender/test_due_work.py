"""What the sweep and the reports read while many deliveries are scheduled or due, whatever their plans."""

from collections import Counter
from contextlib import closing, nullcontext
from functools import partial

import pytest

from bench import seed
from dispatcher.common import clock, ids
from dispatcher.db import tables
from dispatcher.db.database import Database
from dispatcher.destinations.outcomes import Outcome
from dispatcher.engine import lifecycle
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.retry_policy import Decision
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt
from dispatcher.operations.deliveries import expiry
from dispatcher.operations.reports import backlogs, overview
from dispatcher.worker import reconciler, recorder
from tests.sender.test_waves import Waves
from tests.support.costs import watching
from tests.support.queues import only_shard, relay
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
ENDPOINTS = 4000
_READ_SO_FAR = """
    SELECT coalesce(indrelid, oid)::regclass::text, sum(pg_stat_get_xact_tuples_returned(oid))
    FROM pg_class LEFT JOIN pg_index ON indexrelid = oid WHERE relname ~ '^webhook_' GROUP BY 1
"""


def rows_read_by(connection, step):
    """Of the table that it reads most, through any index."""
    connection.exec_driver_sql("BEGIN")
    before = Counter(dict(connection.exec_driver_sql(_READ_SO_FAR).all()))
    step()
    after = Counter(dict(connection.exec_driver_sql(_READ_SO_FAR).all()))
    connection.exec_driver_sql("COMMIT")
    return max((after - before).values(), default=0)


def deliver_some(services, connection):
    relay(services)
    claims = only_shard(services).claim([], 50, {}, 2000, 60).claims
    leases = filter(None, lifecycle.take(services.database, 60, [each.delivery for each in claims]))
    made = [Attempt(ids.new("att"), each, Decision("succeeded"), Outcome("succeeded"), 0) for each in leases]
    assert made
    recorder._write(services, connection, made)


@pytest.mark.parametrize("statistics", ["of empty tables", "of two endpoints with a long log", "current"])
@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_reading_follows_what_is_due(start_stack, monkeypatch, statistics):
    stack = start_stack(workers=0)
    waves, web = Waves(stack), stack.services
    with (
        closing(Services(web.settings, for_worker=True)) as worker,
        worker.database.read() as of_worker,
        web.database.read() as of_web,
    ):
        monkeypatch.setattr(worker.database, "read", lambda: nullcontext(of_worker))
        monkeypatch.setattr(web.database, "read", lambda: nullcontext(of_web))
        steps = {
            "sweep": (of_worker, partial(reconciler.sweep, worker)),
            "stranded": (of_worker, reconciler.Sweeper(worker).withdraw_stranded),
            "expiry": (of_worker, partial(expiry.warn, worker)),
            "overview": (of_web, partial(overview.of_installation, web, SYSTEM)),
            "cleanups": (of_web, partial(backlogs.list_cleanups, web, SYSTEM)),
        }

        def read_by(name):
            return rows_read_by(*steps[name])

        waves.endpoint("first")
        if "long log" in statistics:
            waves.endpoint("c0")
            with closing(Database(web.settings.database_url)) as database:
                seed.log(database, range(5000), "c", 1, "succeeded")
        of_web.exec_driver_sql("VACUUM ANALYZE")
        for _ in range(4):  # A worker keeps the plans that it makes now.
            waves.emit("first")
            for name in steps:
                read_by(name)
            reconciler._page_after(worker, "")
            deliver_some(worker, of_worker)
            waves.wipe()
        waves.schedule(ENDPOINTS, each=2)
        if statistics == "current":
            of_web.exec_driver_sql("ANALYZE")
        read = {name: read_by(name) for name in steps}
        # Each of its five lists stops at 1,000, though without statistics it may first sort what is pending.
        assert read.pop("overview") < (5500 if statistics == "current" else 9 * ENDPOINTS)
        assert max(read.values()) < 20, read

        waves.come_due()
        read_by("sweep")  # The first reader of a row's old version marks it as dead in the index.
        assert read_by("sweep") < 3000
        assert read_by("cleanups") < 20
        # A plan for an empty default partition reads the events of all 50 jobs for each.
        most = 50 * 50 if "long log" in statistics else 1000
        assert rows_read_by(of_worker, partial(deliver_some, worker, of_worker)) <= most


def test_a_paused_backlog_hides_no_other_endpoint_from_the_sweep(start_stack):
    waves = Waves(start_stack(workers=0))
    older = waves.endpoint("older")
    waves.emit("older")
    waves.schedule(2, each=400, status="paused")
    with waves.services.database.write() as connection:
        connection.execute(
            tables.deliveries.update().filter_by(customer_id="older"), {"next_attempt_at": clock.after(-900)}
        )
    waves.come_due()
    waves.wipe()
    with watching(waves.services) as (statements, _):
        reconciler.sweep(waves.services)
    assert (waves.redis.zrange("webhook:due", 0, -1), len(statements)) == ([older.encode()], 4)


def test_a_worker_finishes_skipping_a_backlog_that_is_not_due(start_stack):
    stack = start_stack(workers=0)
    Waves(stack).schedule(2, each=5)
    with stack.services.database.write() as connection:
        connection.execute(
            tables.endpoints.update(), {"status": "disabled", "status_since": clock.after(-3600)}
        )
    assert [each.remaining for each in backlogs.list_cleanups(stack.services, SYSTEM)] == [5, 5]
    stack.add_workers()
    wait_for(lambda: not backlogs.list_cleanups(stack.services, SYSTEM))


def test_the_overview_finds_what_is_due_behind_scheduled_events_and_says_when_it_stops(start_stack):
    waves = Waves(start_stack(workers=0))
    waves.schedule(1100)
    waves.endpoint("late")
    [late] = waves.emit("late")
    seen = overview.of_installation(waves.services, SYSTEM)
    assert (seen.oldest_waiting.id, seen.is_partial) == (late, False)
    waves.come_due()
    seen = overview.of_installation(waves.services, SYSTEM)
    assert seen.is_partial
    assert 990 < len(seen.unhealthy) + seen.unchecked <= 1000


def test_the_overview_shows_a_polling_endpoint_that_acknowledges_nothing_and_has_no_token(start_stack):
    stack = start_stack(workers=0)
    customer = stack.customer()
    stack.api.post("/v1/endpoints", {"customer": customer.id, "kind": "poll"})
    for _ in range(5):
        customer.emit()
    with stack.services.database.write() as connection:
        retrying = {"tries": 2, "last_error": "Not acknowledged.", "next_attempt_at": clock.after(600)}
        connection.execute(tables.deliveries.update(), retrying)
    assert list(overview.of_installation(stack.services, SYSTEM).unhealthy) == [customer.id]
