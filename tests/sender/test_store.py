"""Migrations and retention."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, inspect, select, text

from dispatcher.common import clock
from dispatcher.db import migrate, tables
from dispatcher.db.database import Database
from dispatcher.engine import traffic
from dispatcher.engine.traffic import minute_of
from tests.promises.old_data import restore
from tests.support.plumbing import PgBouncer
from tests.support.processes import environment, run_cli
from tests.support.stack import SECRET_KEY
from tests.support.waiting import wait_for


def constraints(database):
    """What Alembic's comparison leaves out: checks, and the conditions of partial indexes."""
    with database.read() as connection:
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
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "webhook_dispatcher_version"})
        found = compare_metadata(context, tables.metadata)
    return [each for each in found if not re.search("webhook_(inbox|receiver)", str(each))]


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
    stack = start_stack()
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
    with stack.services.database.read() as connection:
        for table in (tables.deliveries, tables.attempts, tables.event_references):
            assert connection.scalar(select(func.count()).select_from(table)) == 0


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
