"""Migrations and retention."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, inspect, select, text

from dispatcher.common import clock
from dispatcher.db import migrate, tables
from dispatcher.db.database import Database
from dispatcher.db.partitions import ddl
from dispatcher.engine import traffic
from dispatcher.engine.traffic import minute_of
from tests.promises.old_data import restore
from tests.support.plumbing import PgBouncer
from tests.support.processes import environment, run_cli
from tests.support.stack import SECRET_KEY
from tests.support.waiting import wait_for


@contextmanager
def unpartitioned(database):
    """A connection on which each default partition stands in for its table, as it is declared."""
    with database.read() as connection:
        connection.exec_driver_sql("BEGIN")
        for table in tables.LOG:
            if inspect(connection).has_table(default := ddl.default_of(table)):
                connection.exec_driver_sql(f"ALTER TABLE {table.name} RENAME TO {table.name}_whole")
                connection.exec_driver_sql(f"ALTER TABLE {default} RENAME TO {table.name}")
        yield connection
        connection.exec_driver_sql("ROLLBACK")


def constraints(database):
    """What Alembic's comparison leaves out: checks, and the conditions of partial indexes."""
    with unpartitioned(database) as connection:
        inspector = inspect(connection)
        return {
            name: (
                sorted((each["name"], each["sqltext"]) for each in inspector.get_check_constraints(name)),
                sorted(
                    (each["name"], [str(value) for value in each.get("dialect_options", {}).values()])
                    for each in inspector.get_indexes(name)
                ),
            )
            for name in tables.metadata.tables
        }


def differences(database):
    def is_compared(item, name, kind, *_):
        if kind == "table":
            return not re.search(r"webhook_(inbox|receiver)|_whole$|_\d{14}_", name)
        if database.is_sqlite:
            return not (name or "").endswith("_by_retention")
        return not (kind == "foreign_key_constraint" and item.referred_table in tables.LOG)

    options = {"version_table": "webhook_dispatcher_version", "include_object": is_compared}
    with unpartitioned(database) as connection:
        return compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata)


def test_the_migrations_build_the_declared_schema(new_database):
    with closing(Database(new_database())) as migrated, closing(Database(new_database())) as declared:
        migrate.upgrade(migrated, "sender")
        with declared.write() as connection:
            tables.metadata.create_all(connection)
        assert differences(migrated) == []
        assert constraints(migrated) == constraints(declared)


@pytest.mark.parametrize("is_pooled", [False, pytest.param(True, marks=pytest.mark.pooler)])
def test_indexes_that_an_interrupted_release_left_unfinished_are_built(postgres, is_pooled):
    restore("1f23e8f", url := postgres.create_database())
    with psycopg.connect(url) as connection:
        connection.execute(
            "DROP INDEX webhook_events_by_uid, webhook_event_references_by_number, webhook_events_of_type,"
            " webhook_deliveries_by_replay, webhook_events_of_customer, webhook_events_by_erase_at;"
            "CREATE INDEX webhook_events_by_time ON webhook_events (created_at, id);"
            "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'webhook_events_in_time'::regclass"
        )
    with ExitStack() as started:
        way = started.enter_context(PgBouncer(postgres.port)).before(url) if is_pooled else url
        migrate.upgrade(database := started.enter_context(closing(Database(way))), "sender", [SECRET_KEY])
        assert differences(database) == []
        with database.read() as connection:
            assert connection.exec_driver_sql("SELECT 1 FROM pg_index WHERE NOT indisvalid").all() == []


def test_migrate_can_race_and_shares_a_database_with_the_product(database_url):
    with closing(Database(database_url)) as database:
        with database.write() as connection:
            connection.execute(text("CREATE TABLE alembic_version (version_num text)"))
        with ThreadPoolExecutor() as pool:
            results = pool.map(
                lambda _: run_cli("migrate", env=environment(DATABASE_URL=database_url)), range(2)
            )
        assert [result.stderr for result in results] == ["", ""]
        with database.read() as connection:
            names = inspect(connection).get_table_names()
    assert [name for name in names if not name.startswith("webhook_")] == ["alembic_version"]


@pytest.mark.slow
def test_retention_removes_old_events_with_all_their_rows(start_stack, sink):
    stack = start_stack(DISPATCHER_RETENTION_DAYS=60 / 86400)  # So its partitions are short.
    customer, hook = stack.customer(), sink.hook()
    customer.endpoint(hook, event_types=["sent", "both"])
    customer.endpoint(sink.hook(), event_types=["both"], status="paused")
    customer.emit_many(210, type="both")
    customer.emit_many(210, type="sent", references=["order-1"])
    customer.emit("unwanted")
    hook.wait(420)
    stack.workers[0].stop()
    stack.services.queues.redis.flushall()  # Or that worker's turn would last for a minute.
    stack.add_workers(DISPATCHER_RETENTION_DAYS=1 / 86400)
    wait_for(lambda: not stack.api.every("/v1/events"))
    assert sum(line["count"] for line in stack.logged("deliveries_expired")) >= 210

    def rows_left():
        with stack.services.database.read() as connection:
            return [connection.scalar(select(func.count()).select_from(each)) for each in tables.LOG]

    wait_for(lambda: not any(rows_left()))


def test_old_minutes_of_a_chart_are_merged_without_changing_it(start_stack, sink):
    stack = start_stack(workers=0)
    endpoint, now = stack.customer().endpoint(sink.hook())["id"], minute_of(clock.now())
    for minute in range(now - 170, now):
        stack.services.traffic.add(
            (endpoint, minute), succeeded=2, failed=minute % 2, duration_ms=minute % 90
        )
    stack.services.traffic.flush()

    def busy_points(period):
        points = stack.api.get(f"/v1/endpoints/{endpoint}/stats", period=period)["attempts"]["points"]
        return [point for point in points if point["succeeded"]]

    hour, day = busy_points("hour"), busy_points("day")
    traffic.thin_out(stack.services)
    assert (busy_points("hour")[-55:], busy_points("day")) == (hour[-55:], day)
    assert sum(point["succeeded"] for point in day) == 340
    with stack.services.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.traffic)) <= 70
