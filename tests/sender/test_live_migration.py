"""Upgrading the released tables on PostgreSQL, while others use them."""

import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from dispatcher.common.errors import Misconfigured
from dispatcher.db import migrate, tables
from dispatcher.db.database import Database
from tests.support import released
from tests.support.plumbing import PgBouncer
from tests.support.processes import DISPATCHER, Process, environment, run_cli
from tests.support.waiting import wait_for

BUILDER = "SELECT pid FROM pg_stat_progress_create_index WHERE datname = current_database()"
BUILDER += " AND phase = 'waiting for old snapshots'"
UNUSABLE = "SELECT 1 FROM pg_index WHERE NOT indisvalid"


@pytest.fixture
def url(postgres, tmp_path):
    made = postgres.create_database()
    env = environment(DATABASE_URL=made)
    subprocess.run([*released.COMMAND, "migrate"], env=env, cwd=released.export(tmp_path), check=True)
    return made


@pytest.fixture
def product(url):
    with psycopg.connect(url, autocommit=True, options="-c lock_timeout=20s") as connection:
        connection.execute("INSERT INTO webhook_customers VALUES ('acme', NULL, now())")
        yield connection


def emit(connection):
    connection.execute(
        "INSERT INTO webhook_events (id, customer_id, type, timestamp, test, created_at)"
        " VALUES (gen_random_uuid(), 'acme', 'a', '', false, now())"
    )


def migrating(url, log):
    return Process([*DISPATCHER, "migrate"], log, env=environment(DATABASE_URL=url))


def differences(url):
    with closing(Database(url)) as database, database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "webhook_dispatcher_version"})
        return compare_metadata(context, tables.metadata) + connection.exec_driver_sql(UNUSABLE).all()


@pytest.mark.parametrize("is_pooled", [False, pytest.param(True, marks=pytest.mark.pooler)])
def test_emits_go_on_while_an_index_is_built_and_a_second_run_finishes_it(
    postgres, url, product, tmp_path, is_pooled
):
    with ExitStack() as started:
        way = started.enter_context(PgBouncer(postgres.port)).before(url) if is_pooled else url
        with psycopg.connect(url) as report:  # Its snapshot keeps the first index from being finished.
            report.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            first = started.enter_context(migrating(way, tmp_path / "first"))
            [builder] = first.wait_until(lambda: product.execute(BUILDER).fetchone())
            emit(product)
            assert product.execute("SELECT to_regclass('webhook_events_by_time')").fetchone() != (None,)
            with closing(Database(way)) as database, pytest.raises(Misconfigured, match="out of date"):
                migrate.require_current(database, "sender")
            others = [started.enter_context(migrating(way, tmp_path / name)) for name in "ab"]
            product.execute("SELECT pg_terminate_backend(%s)", [builder])
            assert first.popen.wait(60) == 1
        assert [each.popen.wait(60) for each in others] == [0, 0]
    assert differences(url) == []


def test_emits_go_on_while_a_migration_waits_for_a_backup(url, product, tmp_path):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'webhook_events'::regclass"
    with psycopg.connect(url) as backup:
        backup.execute("LOCK webhook_events IN ACCESS SHARE MODE")
        with migrating(url, tmp_path / "log") as migration:
            wait_for(lambda: any(product.execute(waiting).fetchone() for _ in range(100)))
            emit(product)
            backup.rollback()
            assert migration.popen.wait(60) == 0
    assert differences(url) == []
    assert run_cli("migrate", env=environment(DATABASE_URL=url)).returncode == 0
