"""What keeps the dispatcher fast, checked without a clock: round trips, and how much a query reads."""

import re
from contextlib import closing
from functools import partial

import pytest
from msgspec import Raw

from bench import seed
from bench.rig import add_endpoints
from dispatcher.common import clock, ids
from dispatcher.contract.inputs import DeliveryQuery, EventQuery, NewEvent, StatsQuery
from dispatcher.destinations.outcomes import Outcome
from dispatcher.engine import lifecycle
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.retry_policy import Decision
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt
from dispatcher.operations.deliveries import deliveries
from dispatcher.operations.events import events
from dispatcher.operations.events.emitting import Emitter
from dispatcher.operations.reports import stats
from dispatcher.queues.endpoint_queues import Release
from dispatcher.worker import reconciler, recorder
from tests.support.costs import GROWING, most_rows_sorted, plan_of, rows_read, watching
from tests.support.queues import only_shard, rebuild, relay
from tests.support.stack import Stack

URL = "https://never-called.loopback.test/"


def record(services, made, connection):
    return recorder._write(services, connection, made)


def deliver(services, count, *, is_relayed=False):
    """A worker's steps for `count` new events, one after another. Returns each one's round trips."""
    costs = {}

    def measured(name, step, *arguments):
        with watching(services) as (statements, commands):
            result = step(*arguments)
        costs[name] = (len(statements), commands.call_count)
        return result

    batch = [NewEvent(customer=f"c{n % 25}", type="a", data=Raw(b"1")) for n in range(count)]
    measured("emit", Emitter(services).emit_batch, SYSTEM, batch)
    if is_relayed:
        services.queues.redis.flushall()
        rebuild(services)
        measured("sweep", reconciler.sweep, services)
        measured("relay", relay, services)
    claims = measured("claim", only_shard(services).claim, [], 50, {}, 2000, 60).claims
    taken = measured("load", lifecycle.take, services.database, 60, [claim.delivery for claim in claims])
    made = [Attempt(ids.new("att"), each, Decision("succeeded"), Outcome("succeeded"), 0) for each in taken]
    recorded, _ = measured("record", services.database.transact, partial(record, services, made))
    assert [each.status for each in recorded.values()] == ["succeeded"] * count
    only_shard(services).claim([Release(claim.endpoint, claim.delivery) for claim in claims], 0, {}, 2000, 60)
    return costs


@pytest.mark.parametrize("is_relayed", [False, True])
@pytest.mark.slow
def test_fifty_deliveries_cost_the_round_trips_of_one(start_stack, is_relayed):
    stack = start_stack(workers=0)
    add_endpoints(stack.port, [URL] * 25)
    rebuild(stack.services)
    run = partial(deliver, stack.services, is_relayed=is_relayed)
    run(1)  # Loads the scripts into Redis.
    sql_and_redis = {
        "emit": (5 if stack.services.database.is_sqlite else 3, 1),
        **({"sweep": (2, 1), "relay": (1, 2)} if is_relayed else {}),
        "claim": (0, 1),
        "load": (2 if stack.services.database.is_sqlite else 1, 0),
        "record": (4 if stack.services.database.is_sqlite else 2, 0),
    }
    assert run(1) == run(50) == sql_and_redis


def queries(stack):
    """Every statement of the lists, the charts and the worker that reads a table that grows."""
    services, hour_ago = stack.services, clock.after(-3600)
    Emitter(services).emit(SYSTEM, NewEvent(customer="c7", type="a", data=Raw(b"1"), idempotency_key="k"))
    [known] = deliveries.list_deliveries(services, SYSTEM, DeliveryQuery(customer="c7", limit=1)).data
    shared = [{}, {"customer": "c7"}, {"type": "invoice.kind3"}, {"type": "none"}, {"until": hour_ago}]
    narrower = [{"endpoint": known.endpoint}, {"status": "succeeded"}, {"status": "failed"}]
    narrower += [{"customer": "c7", "status": "skipped"}, {"endpoint": known.endpoint, "status": "failed"}]
    narrower += [{"type": "invoice.kind3", "status": "failed"}, {"status": "failed", "cause": "http_403"}]
    narrower += [{"customer": "c7", "endpoint": known.endpoint, "limit": 250}]
    rebuild(services)
    with watching(services) as (statements, _):
        for filters in [*shared, {"reference": "order-7"}]:
            events.list_events(services, SYSTEM, EventQuery(**filters))
        for filters in shared + narrower:
            deliveries.list_deliveries(services, SYSTEM, DeliveryQuery(**filters))
        events.get(services, SYSTEM, known.event)
        deliveries.get(services, SYSTEM, known.id)
        stats.of_endpoint(services, SYSTEM, known.endpoint, StatsQuery())
        Emitter(services).emit(SYSTEM, NewEvent(customer="c7", type="a", data=Raw(b"1"), idempotency_key="k"))
        services.queues.mark_due({known.endpoint: "c7"}, requeue=True)
        reconciler.sweep(services)
        relay(services)
        lifecycle.take(services.database, 60, [known.id])
    reads = [each for each in statements if re.search(GROWING, each[0]) and not each[0].startswith("UPDATE")]
    assert len(reads) > 25
    return reads


@pytest.mark.slow
def test_postgresql_reads_a_bounded_part_of_a_long_log(postgres, tmp_path):
    with Stack(postgres.create_database(), tmp_path, workers=0) as stack:
        add_endpoints(stack.port, [URL] * 10)
        seed.log(stack.services.database, range(20_000), "c", 10, "succeeded", failed_in_101=10)
        with stack.services.database.read() as connection:
            for statement, parameters in queries(stack):
                plan = plan_of(connection, statement, parameters)
                assert rows_read(connection, plan) < 4000, (statement, plan)
                # A list that sorts all of its matches gets slower as they grow.
                most = 1000 if "GROUP BY anon" in statement else 400  # One groups a whole window by day.
                assert "LIMIT" not in statement or most_rows_sorted(plan) <= most, (statement, plan)


def scans_of_the_log(plan):
    if re.match(GROWING, plan.get("Relation Name", "")) and plan["Node Type"].endswith("Scan"):
        yield plan
    for below in plan.get("Plans", []):
        yield from scans_of_the_log(below)


@pytest.mark.slow
def test_plans_that_a_worker_makes_on_empty_tables_go_by_an_index(postgres, tmp_path):
    """It keeps them while the tables grow."""
    with (
        Stack(postgres.create_database(), tmp_path, workers=0) as stack,
        closing(Services(stack.services.settings, for_worker=True)) as worker,
    ):
        add_endpoints(stack.port, [URL] * 25)
        seed.settle(stack.services.database)
        for _ in range(4):
            deliver(worker, 1, is_relayed=True)
        scans = []
        with worker.database.read() as connection:  # The same one has served its reads and its writes.
            prepared = "SELECT name, cardinality(parameter_types) FROM pg_prepared_statements"
            for name, count in connection.exec_driver_sql(f"{prepared} WHERE statement <> 'BEGIN'").all():
                nulls = f"({', '.join(['NULL'] * count)})" if count else ""
                explaining = f"EXPLAIN (FORMAT JSON) EXECUTE {name}{nulls}"
                scans += scans_of_the_log(connection.exec_driver_sql(explaining).scalar_one()[0]["Plan"])
    assert len(scans) >= 8
    # One has no condition: a rebuild reads what is waiting.
    walks = [scan for scan in scans if not scan.keys() & {"Index Cond", "Recheck Cond"}]
    assert len(walks) == 1
    assert {scan.get("Index Name") for scan in walks} <= {
        "webhook_deliveries_due",
        "webhook_deliveries_in_line",
    }


@pytest.mark.slow
def test_sqlite_reads_the_log_in_the_order_of_an_index(tmp_path):
    with Stack(f"sqlite:///{tmp_path}/test.db", tmp_path, workers=0) as stack:
        add_endpoints(stack.port, [URL] * 10)
        with stack.services.database.read() as connection:
            for statement, parameters in queries(stack):
                rows = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
                plan = "\n".join(row[-1] for row in rows)
                # Walking an index is fine where a LIMIT ends the walk, and nothing is sorted after it.
                walks = re.findall(rf"SCAN {GROWING}(.*)", plan)
                assert all("INDEX" in walk and "LIMIT" in statement for walk in walks), (statement, plan)
                assert "B-TREE FOR ORDER BY" not in plan or "webhook_attempts" in plan, (statement, plan)
