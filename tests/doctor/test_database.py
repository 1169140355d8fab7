"""The checks of the database. Limits that would take hours to pass are lowered."""

import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from bench import seed
from dispatcher.common import clock
from dispatcher.common.settings import Settings
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.db.partitions.layout import DAY
from dispatcher.engine.services import Services
from dispatcher.operations.doctor import database, vacuum
from dispatcher.operations.installation import secret_key
from tests.support.plumbing import PgBouncer
from tests.support.servers import Postgres
from tests.support.stack import SECRET_KEY
from tests.support.waiting import wait_for

VACUUM = ("autovacuum", "dead rows", "old transactions", "transaction ids")


def execute(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for each in statements:
            connection.execute(each)


@pytest.fixture(scope="module")
def server():
    """Unlike the shared one, it has autovacuum on, which never gets round to running."""
    settings = ["autovacuum_naptime=1d", "max_prepared_transactions=1", "wal_level=logical", "fsync=off"]
    with Postgres(*settings, "max_connections=40") as started:
        yield started


@pytest.fixture
def url(server):
    return server.create_database()


@pytest.fixture
def role(url):
    """The owner of the database and no superuser, as on a managed service."""
    name = f"role_{uuid.uuid4().hex}"
    execute(url, f"CREATE ROLE {name} LOGIN", f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO {name}")
    return name


@pytest.fixture
def as_role(url, role):
    return url.replace("postgres@", f"{role}@")


def test_tables_that_are_absent_old_current_or_newer(examine, database_url):
    with closing(Database(database_url)) as opened:
        opened.require_primary()
        report = examine(DATABASE_URL=database_url)
        report.passes("database", "database version", "redis")
        report.says("schema", "problem", "dispatcher migrate")
        report.says("sign-in", "skipped", "`schema`")
        migrate.upgrade(opened, "sender")
        examine(DATABASE_URL=database_url).passes("schema")
        for revision, remedy in (("0001", "dispatcher migrate"), ("9999", "Install the newer release")):
            with opened.write() as connection:
                connection.exec_driver_sql(
                    f"UPDATE webhook_dispatcher_version SET version_num = '{revision}'"
                )
            examine(DATABASE_URL=database_url).says("schema", "problem", remedy)


def test_a_version_that_is_too_old_stops_no_other_check(examine, migrated_database, monkeypatch):
    monkeypatch.setattr(database, "OLDEST", dict.fromkeys(database.OLDEST, (99, 1)))
    report = examine(DATABASE_URL=migrated_database())
    for check in ("database version", "redis version"):
        report.says(check, "problem", "is too old", "99.1 or newer")
    report.passes("schema", "redis eviction")


def test_a_secret_key_that_is_missing_or_wrong(examine, migrated_database, redis):
    given = {"DATABASE_URL": migrated_database(), "REDIS_URL": redis.url}
    examine(**given, DISPATCHER_SECRET_KEY="").says("secret key", "problem", "is required")
    examine(**given, DISPATCHER_SECRET_KEY="x" * 32).says("secret key", "ok", "no secrets yet")
    with closing(Services(Settings.from_env(given | {"DISPATCHER_SECRET_KEY": SECRET_KEY}))) as services:
        secret_key.require_right_key(services)
    examine(**given).says("secret key", "ok", "opens")
    examine(**given, DISPATCHER_SECRET_KEY="x" * 32).says("secret key", "problem", "does not open")


def test_a_database_that_is_read_only_or_unknown(examine, server, url):
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    report = examine(DATABASE_URL=url)
    report.says("database", "problem", "read-only", "primary")
    report.says("secret key", "skipped", "`database`")
    examine(DATABASE_URL=server.url("mistyped")).says("database", "problem", '"mistyped" does not exist')


def test_half_of_a_password_is_not_quoted_as_a_host(examine, url):
    report = examine(DATABASE_URL=url.replace("postgres@", "postgres:p@hush@"))
    report.says("database", "problem", "%40")
    assert "hush" not in repr(report)


@pytest.mark.slow
def test_a_table_that_is_locked_fails_only_its_own_check(examine, url):
    with closing(Database(url)) as opened:
        migrate.upgrade(opened, "sender")
    with psycopg.connect(url) as holder:
        holder.execute("LOCK webhook_dispatcher_version")
        report = examine(DATABASE_URL=url)
    report.says("schema", "problem", "lock timeout")
    report.passes("database connections", *VACUUM)


def test_connections_against_the_servers_limit(examine, server, as_role):
    report = examine(DATABASE_URL=as_role, WEB_CONCURRENCY=3)
    report.passes("database connections")
    report.says("database connections", "ok", "1 worker and one `web` of 3 processes may open 32")
    report.says("database connections", "ok", "of the 37 connections")  # Three are kept for superusers.
    report = examine(DATABASE_URL=as_role, WEB_CONCURRENCY=3, DISPATCHER_DATABASE_CONNECTIONS=10)
    report.says("database connections", "warning", "may open 40", "Raise `max_connections`, or lower")
    with ExitStack() as others:
        for _ in range(33):
            others.enter_context(psycopg.connect(server.url()))
        report = examine(DATABASE_URL=as_role, WEB_CONCURRENCY=1)
    report.says("database connections", "warning", "of the 37 connections", "close other connections")
    report.says("database connections", "warning", "may open 16", "leaves them 4.")


@pytest.mark.parametrize("limited", ["role", "database"])
def test_connections_against_a_roles_or_a_databases_limit(examine, url, role, as_role, limited):
    execute(
        url, f"ALTER {limited} {role if limited == 'role' else url.rpartition('/')[2]} CONNECTION LIMIT 15"
    )
    report = examine(DATABASE_URL=as_role, WEB_CONCURRENCY=1)
    report.says("database connections", "warning", "may open 16", f"Raise the {limited}'s `CONNECTION LIMIT`")
    examine(DATABASE_URL=url, WEB_CONCURRENCY=1).passes("database connections")  # A superuser has neither.
    execute(url, f"ALTER ROLE {role} CONNECTION LIMIT 0")
    examine(DATABASE_URL=as_role).says("database", "problem", "no connection left", "Raise its limit")


@pytest.mark.pooler
def test_behind_pgbouncer_its_limit_on_clients_counts(examine, server, url, tmp_path):
    with PgBouncer(server.port, max_client_conn=100) as pooler:
        report = examine(DATABASE_URL=pooler.before(url), WEB_CONCURRENCY=9)
        report.passes("database connections", "database clock", *VACUUM)
        report = examine(DATABASE_URL=pooler.before(url), WEB_CONCURRENCY=19)
        report.says("database connections", "warning", "may open 160", "`max_client_conn` leaves them 100")
    # A pooler with no such console.
    report = examine(DATABASE_URL=f"{url}?pgbouncer=true")
    report.says("database connections", "skipped", "stats_users")


def test_statistics_that_are_hidden_are_skipped(examine, url, as_role):
    examine(DATABASE_URL=as_role).passes("database connections", "database clock", *VACUUM)
    execute(url, "REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
    report = examine(DATABASE_URL=as_role)
    for check in ("database connections", "old transactions"):
        report.says(check, "skipped", "permission denied")
    report.passes("dead rows", "transaction ids")


@pytest.mark.parametrize(
    ("seconds", "status", "words"),
    [(1, "ok", "within"), (5, "warning", "5 seconds ahead of"), (-60, "problem", "60 seconds behind")],
)
def test_clocks(examine, url, monkeypatch, seconds, status, words):
    monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) + timedelta(seconds=seconds))
    report = examine(DATABASE_URL=url)
    report.says("database clock", status, words, "PostgreSQL's")
    report.says("redis clock", status, words, "Redis's")


def test_autovacuum_that_is_off(examine, postgres, url):
    examine(DATABASE_URL=postgres.create_database()).says("autovacuum", "problem", "`autovacuum = on`")
    tables = {"webhook_a": "off", "webhook_b": "false", "webhook_c": "on", "products_own": "off"}
    for name, value in tables.items():
        execute(url, f"CREATE TABLE {name} () WITH (fillfactor = 90, autovacuum_enabled = {value})")
    examine(DATABASE_URL=url).says("autovacuum", "warning", "2 tables", "ALTER TABLE webhook_a RESET")
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET track_counts = off")
    report = examine(DATABASE_URL=url)
    report.says("autovacuum", "problem", "`track_counts = on`")
    report.says("dead rows", "skipped", "track_counts")


def test_dead_rows_in_many_partitions_make_one_finding(examine, url, monkeypatch):
    monkeypatch.setattr(vacuum, "MANY_DEAD_ROWS", 100)
    execute(
        url,
        "CREATE TABLE webhook_log (day int) PARTITION BY LIST (day)",
        *(f"CREATE TABLE webhook_log_{n} PARTITION OF webhook_log FOR VALUES IN ({n})" for n in range(30)),
        "INSERT INTO webhook_log SELECT day FROM generate_series(0, 29) day, generate_series(1, 90 + day)",
        "DELETE FROM webhook_log",
    )
    # A session reports its counts a moment after it ends.
    wait_for(lambda: "Vacuum is late" in examine(DATABASE_URL=url).of("dead rows")[0].summary)
    [found] = examine(DATABASE_URL=url).of("dead rows")
    assert "19 tables, with 2,090 dead rows. webhook_log_29 has the most" in found.summary
    execute(url, "VACUUM webhook_log")
    wait_for(lambda: examine(DATABASE_URL=url).of("dead rows")[0].status == "ok")


def use_transaction_ids(url, count):
    execute(url, f"DO $$ BEGIN FOR n IN 1..{count} LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$")


def test_an_old_transaction_is_found_by_its_time_or_by_its_age(examine, url, as_role, monkeypatch):
    with psycopg.connect(url) as holder:
        holder.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        holder.execute("SELECT 'hush'")
        examine(DATABASE_URL=url).passes("old transactions")
        ending = f"pg_terminate_backend({holder.info.backend_pid})"
        monkeypatch.setattr(vacuum, "OLD_SECONDS", 0)
        report = examine(DATABASE_URL=url)
        report.says("old transactions", "warning", "minutes", ending)
        assert "hush" not in repr(report)

        examine(DATABASE_URL=as_role).passes("old transactions")  # It cannot see when another role's began.
        monkeypatch.setattr(vacuum, "OLD_TRANSACTIONS", 50)
        use_transaction_ids(url, 60)
        examine(DATABASE_URL=as_role).says("old transactions", "warning", "60 transactions", ending)
    examine(DATABASE_URL=url).passes("old transactions")


@pytest.mark.parametrize(
    "holding",
    [
        "SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')",
        "BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'forgotten'",
    ],
    ids=["slot", "prepared"],
)
def test_the_remedy_for_what_holds_vacuum_back_works(examine, url, as_role, monkeypatch, holding):
    monkeypatch.setattr(vacuum, "OLD_TRANSACTIONS", 50)
    execute(url, holding)
    use_transaction_ids(url, 60)
    [found] = examine(DATABASE_URL=as_role).of("old transactions")
    assert (found.status, "forgotten" in found.summary) == ("warning", True)
    execute(url, found.remedy.split("`")[1])
    examine(DATABASE_URL=as_role).passes("old transactions")


def test_transaction_ids_that_are_not_frozen_in_time(examine, url, monkeypatch):
    use_transaction_ids(url, 60)
    monkeypatch.setattr(vacuum, "LATE_FREEZE", 50 / 200_000_000)
    examine(DATABASE_URL=url).says("transaction ids", "warning", "VACUUM")
    monkeypatch.setattr(vacuum, "DANGEROUS_AGE", 50)
    examine(DATABASE_URL=url).says("transaction ids", "problem", "VACUUM")


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_partitions_that_are_missing_overdue_or_not_ours_to_make(examine, migrated_database, postgres):
    url, now = migrated_database(), clock.to_microseconds(clock.now())
    examine(DATABASE_URL=url).says("partitions", "warning", "not made ahead", "Start a worker")
    with closing(Database(url)) as opened:
        seed.add_days(opened, now - 3 * DAY, now + 2 * DAY)
    examine(DATABASE_URL=url).says("partitions", "ok", "6 partitions")
    examine(DATABASE_URL=url, DISPATCHER_RETENTION_DAYS=1).says("partitions", "warning", "expired partition")
    role = f"writer_{now}"
    execute(url, f"CREATE ROLE {role} LOGIN", f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    as_writer = url.replace("//postgres@", f"//{role}@")
    examine(DATABASE_URL=as_writer).says("partitions", "problem", "role that owns the tables")
