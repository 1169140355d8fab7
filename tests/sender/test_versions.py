"""Migrating, and refusing the tables of another release."""

from contextlib import closing

import psycopg
import pytest

from dispatcher.common import database_urls
from dispatcher.db.database import Database
from tests.support.processes import environment, free_port, run_cli


@pytest.mark.parametrize(
    ("revision", "commands", "words"),
    [
        ("0016", ("web", "worker", "status"), "Run `dispatcher migrate`"),
        ("9001", ("migrate", "web", "worker", "status"), "A newer release has migrated the database"),
    ],
)
@pytest.mark.slow
def test_a_process_refuses_a_schema_that_is_not_its_own(start_stack, revision, commands, words):
    is_newer = "migrate" in commands
    stack = start_stack(workers=int(is_newer))
    with stack.services.database.write() as connection:
        connection.exec_driver_sql(f"UPDATE webhook_dispatcher_version SET version_num = '{revision}'")
    stack.api.get("/readyz", expect=503)
    for command in commands:
        [line] = stack.cli(command).stderr.splitlines()
        assert words in line
    for worker in stack.workers:
        assert worker.popen.wait(30) == 1
        assert "Install the newer release" in worker.output


def migrate(url):
    return run_cli("migrate", env=environment(DATABASE_URL=url))


@pytest.mark.parametrize(
    ("hosts", "query", "schema"),
    [("127.0.0.1:{},", "", "public"), ("", "?schema=public", "public"), ("", "?schema=Hooks", "Hooks")],
)
def test_migrate_takes_several_hosts_and_a_schema(postgres, hosts, query, schema):
    url = postgres.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute('CREATE SCHEMA "Hooks"')
        assert migrate(url.replace("@", f"@{hosts.format(free_port())}") + query).stderr == ""
        made_in = "SELECT schemaname FROM pg_tables WHERE tablename = 'webhook_events'"
        assert connection.execute(made_in).fetchall() == [(schema,)]


@pytest.mark.parametrize(
    ("role", "query", "words"),
    [
        ("reader", "", "permission denied"),
        ("postgres", "?colour=red", "colour"),
        ("postgres", "?schema=absent", "no schema"),
    ],
)
def test_a_migration_that_cannot_run_says_why_in_one_line(postgres, role, query, words):
    url = postgres.create_database()
    with closing(Database(url)) as database, database.write() as connection:
        connection.exec_driver_sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        if role == "reader":
            connection.exec_driver_sql("CREATE ROLE reader LOGIN")
    [line] = migrate(url.replace("postgres@", f"{role}@") + query).stderr.splitlines()
    assert line.startswith("Error: DATABASE_URL: cannot be migrated")
    assert words in line


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("postgres://u@a,b/db?port=6432", {"host": "a,b", "port": "6432,6432"}),
        ("postgres://u:p@a:1,[::1]:2/db?application_name=x@y", {"host": "a,::1", "application_name": "x@y"}),
        ("postgres://u:p,a/ss@a/db?schema=my%20s", {"schema": "my s"}),
    ],
)
def test_awkward_urls_keep_their_meaning(url, wanted):
    assert database_urls.parse(url).query.items() >= wanted.items()
