"""Migrating, and running beside a newer or an older release."""

import json
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import select

from dispatcher import views
from dispatcher.client import values
from dispatcher.common import database_urls
from dispatcher.db import tables
from dispatcher.db.database import Database
from tests.support.processes import environment, free_port, run_cli
from tests.support.waiting import wait_for


def migrate_as_a_newer_release(stack, revision, oldest=None):
    with stack.services.database.write() as connection:
        connection.exec_driver_sql(f"UPDATE webhook_dispatcher_version SET version_num = '{revision}'")
        if oldest:
            connection.execute(tables.compatibility.insert(), {"revision": revision, "oldest": oldest})


def test_a_newer_schema_is_refused_unless_its_migration_allows_this_release(start_stack, sink):
    stack = start_stack(workers=0)
    migrate_as_a_newer_release(stack, "9001", oldest="0001")
    assert stack.cli("migrate").returncode == 0
    [worker], customer = stack.add_workers(), stack.customer()
    customer.endpoint(sink.hook())
    customer.delivery(customer.emit(), status="succeeded")

    migrate_as_a_newer_release(stack, "9002", oldest="9001")
    stack.api.get("/readyz", expect=503)
    for command in ("migrate", "web", "worker", "status"):
        [line] = stack.cli(command).stderr.splitlines()
        assert "A newer release has migrated the database to revision 9002" in line
    assert worker.popen.wait(30) == 1
    assert "Install the newer release" in worker.output


def test_what_a_newer_release_stored_is_kept_and_never_sent_without(start_stack, sink):
    stack = start_stack()
    customer, hook, services = stack.customer(), sink.hook(), stack.services
    with_token, of_new_kind = customer.endpoint(hook), customer.endpoint(hook)
    its = tables.endpoints.c.id == with_token["id"]

    def stored():
        with services.database.read() as connection:
            return json.loads(
                services.encryptor.decrypt(
                    connection.scalar(select(tables.endpoints.c.credentials).where(its))
                )
            )

    future = {
        "future": {"token": "kept"},
        "legacy": {"style": "github", "header": "X", "secret": "s", "new": 1},
    }
    retiring = {"secret": with_token["secret"] + "old", "until": "2999-01-01T00:00:00Z", "new": 2}
    sealed = services.encryptor.encrypt(json.dumps(stored() | future | {"retiring": [retiring]}).encode())
    with services.database.write() as connection:
        connection.execute(tables.endpoints.update().where(its), {"credentials": sealed})
        connection.execute(
            tables.endpoints.update().where(tables.endpoints.c.id == of_new_kind["id"]), {"kind": "pigeon"}
        )
    customer.change(with_token, headers={"X-Key": "new"})
    stack.api.post(f"/v1/endpoints/{with_token['id']}/rotate-secret")
    assert stored().items() >= {**future, "headers": {"X-Key": "new"}}.items()
    assert stored()["retiring"][1]["new"] == 2

    customer.emit()
    wait_for(lambda: len({line["reason"] for line in stack.logged("delivery_postponed")}) == 2)
    assert ([each["status"] for each in customer.deliveries()], hook.requests) == (["pending"] * 2, [])


def test_the_client_fills_in_what_an_older_server_omits():
    none = {"count": 0, "oldest_created_at": None}
    older = {"sending_paused_at": None, "workers": 1, "endpoints": {}, "backlog": none, "dead_letters": none}
    assert values.decode(json.dumps(older), views.Status).stalled_workers == 0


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
