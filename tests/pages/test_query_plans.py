"""The pages' own queries must reach the log through an index, whatever its size."""

import re

import pytest

from bench import seed
from dispatcher.contract.inputs import AuditQuery, DeliveryQuery, EventQuery
from dispatcher.engine import audit
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.operations.deliveries import deliveries
from dispatcher.operations.events import events, lookups
from dispatcher.operations.reports import overview, search
from tests.pages.visitors import failed_delivery
from tests.support.costs import GROWING, plan_of, rows_read, sqlite_steps, watching

AUDIT_ENTRIES = """
    INSERT INTO webhook_audit_log (id, actor, action)
    SELECT 'aud_' || lpad(to_hex(n), 33, '0'), 'cli:' || n % 9, 'did.' || n % 7
    FROM generate_series(1, 9000) n
"""
POPULAR_REFERENCE = (
    "INSERT INTO webhook_event_references"
    " SELECT id, 'popular-7', created_at, partition_key FROM webhook_events"
)


def queries(services, names):
    with watching(services) as (statements, _):
        for actor in (SYSTEM, Actor("portal", "customer", names["customer"])):
            for typed in (
                names["event_id"],
                names["delivery_id"],
                "ORD-1",
                "example.com/hook",
                "Order #77",
                "4242",
                "42",
                "popular 7",
                "bat_" + "0" * 32,
                names["event_id"][:17],
            ):
                search.search(services, actor, typed)
            for query in (DeliveryQuery(event=names["event_id"]), DeliveryQuery(reference="ORD-1")):
                assert deliveries.list_deliveries(services, actor, query).data
            for typed in (
                {"event": f"webhook-id: {names['event_id']}"},
                {"reference": "Order 1"},
                {"reference": "1", "types": ["invoice.*"]},
                {"types": ["none.*"]},
                *([{"types": ["invoice.*", "none"]}, {"types": ["invoice.p*"]}] if actor is SYSTEM else []),
            ):
                matches = lookups.resolve(services, actor, **typed).matches
                if matches.types != []:  # Which matches nothing, whatever the plan.
                    deliveries.list_deliveries(services, actor, DeliveryQuery(), matches=matches)
                    events.list_events(services, actor, EventQuery(), matches=matches)
        overview.of_installation(services, SYSTEM)
        overview.loads(services, SYSTEM, [names["endpoint_id"]])
        for query in (AuditQuery(actor="cli:ada"), AuditQuery(action="secret.revealed")):
            audit.list_entries(services, SYSTEM, query)
    reads = [each for each in statements if re.search(GROWING, each[0])]
    assert len(reads) > 12
    return reads


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_sqlite_scans_nothing_that_grows(stack, customer, sink):
    names = failed_delivery(customer, sink, references=["ORD-1"])
    with stack.services.database.read() as connection:
        for statement, parameters in queries(stack.services, names):
            plan = "\n".join(
                row[-1] for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
            )
            # SQLite calls it a scan to read the first entry of an index, as for the oldest event.
            scans = re.findall(rf"SCAN {GROWING}(?! USING (?:COVERING )?INDEX \w+_(?:in_time|due))", plan)
            assert not scans, (statement, plan)
            assert not re.search(r"deliveries_by_customer\b", plan), (statement, plan)


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
@pytest.mark.slow
def test_postgresql_reads_little_of_a_long_log_and_would_read_more_without_each_index(start_stack, sink):
    stack = start_stack()
    customer, database = stack.customer(), stack.services.database
    customer.id = "long0"
    names = failed_delivery(customer, sink, references=["ORD-1"])
    with database.write() as connection:
        connection.exec_driver_sql(AUDIT_ENTRIES.replace("%", "%%"))
    seed.log(stack.services.database, range(9000), "long", 1, "succeeded", failed_in_101=2)
    with database.write() as connection:
        connection.exec_driver_sql(POPULAR_REFERENCE)
    seed.settle(database)
    stack.workers[0].kill()  # It would wait for the locks of the dropped indexes.
    reads = queries(stack.services, names)

    def most_read(without=None):
        with database.read() as connection:  # Where the pages' queries run, with the planner's own settings.
            connection.exec_driver_sql("BEGIN")
            if without:
                connection.exec_driver_sql(f"DROP INDEX webhook_{without}")
            most = max((rows_read(connection, plan_of(connection, *each)), each[0]) for each in reads)
            connection.exec_driver_sql("ROLLBACK")
        return most

    assert most_read()[0] < 1000, most_read()
    for index in (
        "event_references_all_by_value",
        "event_references_all_by_spelling",
        "attempts_all_by_batch",
        "events_all_of_type",
        "audit_log_by_actor",
        "audit_log_by_action",
    ):
        assert most_read(without=index)[0] > 5000, index


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_sqlite_works_no_harder_for_typed_text_as_the_log_grows(start_stack, sink):
    stack = start_stack(workers=0)
    customer, services = stack.customer(), stack.services
    customer.endpoint(sink.hook(), status="disabled")
    customer.emit("rare.one", references=["ORD-1"])
    customer.emit("rare.two", references=["ord-1"])

    def steps_after_growing():
        for name in ("invoice.paid", "invoice.sent"):
            customer.emit_many(250, type=name, references=["popular-7"])
        with watching(services) as (statements, _):
            for actor in (SYSTEM, Actor("portal", "customer", customer.id)):
                for typed in ("Order 1", "7", "bat_" + "0" * 32):
                    search.search(services, actor, typed)
                for filters in (
                    {"types": ["invoice.*"]},
                    {"types": ["rare.*"]},
                    {"types": ["none.*"]},
                    {"reference": "1"},
                ):
                    matches = lookups.resolve(services, actor, **filters).matches
                    deliveries.list_deliveries(services, actor, DeliveryQuery(), matches=matches)
                    events.list_events(services, actor, EventQuery(), matches=matches)
        with services.database.read() as connection:
            return [(sqlite_steps(connection, *each), each) for each in statements]

    before, after = steps_after_growing(), steps_after_growing()
    assert [each for (was, _), (now, each) in zip(before, after, strict=True) if now > was + 5] == []
