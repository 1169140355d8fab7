"""Each test runs the released commit's own code, which it takes from git's history."""

import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from sqlalchemy import inspect
from standardwebhooks import Webhook

from dispatcher import testing
from dispatcher.client import Client
from dispatcher.db.database import Database
from tests.pages.visitors import Visitor, words
from tests.support.api import Api
from tests.support.processes import ROOT, Process, environment, free_port, is_listening, run_cli
from tests.support.released import COMMAND as OLD_COMMAND
from tests.support.released import COMMIT, LATEST, ON_NEWER_TABLES, export
from tests.support.servers import Redis
from tests.support.sink import Answer
from tests.support.stack import ADMIN_KEY, Stack, installation

HERE = Path(__file__).parent
PASSWORD = "a long enough password"
# Counters move on by themselves.
_MOVING = re.compile(r"webhook_(\w+_version|\w*metrics)")
SOURCE_SECRET = "whsec_" + "A" * 32


EVERY_RELEASE = pytest.mark.parametrize("released", [COMMIT, LATEST], indirect=True)


@pytest.fixture(scope="session")
def released(request, tmp_path_factory):
    """A folder in which `import dispatcher` finds the released code."""
    commit = getattr(request, "param", COMMIT)
    folder = export(tmp_path_factory.mktemp(commit), commit)
    assert run(folder, [sys.executable, "-c", "import dispatcher; print(dispatcher.__file__)"]).startswith(
        str(folder)
    )
    return folder


def run(code, command, input=None, **settings):
    env = environment(**settings)
    env["PYTHONPATH"] += f":{code}"
    ran = subprocess.run(command, cwd=code, env=env, input=input, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def product(released, api, *arguments):
    command = [sys.executable, HERE / "product.py", *arguments]
    return run(released, command, DISPATCHER_URL=api.url, DISPATCHER_CLIENT_KEY=api.key)


@EVERY_RELEASE
def test_released_names_flags_settings_and_routes_remain(released):
    before, now = (
        set(run(code, [sys.executable, HERE / "surface.py"]).splitlines()) for code in (released, ROOT)
    )
    assert before >= {
        "client.Client.emit",
        "dispatcher keys create --scope",
        "DISPATCHER_LEASE",
        "POST /v1/events",
    }
    # What was required may have become optional, but nothing that existed may ask for more.
    assert {line for line in before - now if not line.endswith("is required")} == set()
    assert {
        line for line in now - before if line.endswith("is required") and line.partition("(")[0] in before
    } == set()


@EVERY_RELEASE
def test_released_migrations_are_unchanged(released):
    files = list(released.glob("dispatcher/migrations/*/0*.py"))
    assert len(files) == (3 if COMMIT in released.name else 14)
    assert [
        each.name for each in files if each.read_bytes() != (ROOT / each.relative_to(released)).read_bytes()
    ] == []


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_a_program_with_the_released_client_works(released, start_stack, sink):
    stack = start_stack()
    good = sink.hook()
    product(released, stack.api, "use", good.url, sink.hook(400).url, sink.hook().url)
    assert good.requests[0].body == b'{"n": 1.10}'
    assert len(product(released, stack.api, "read").splitlines()) > 40
    calls = re.findall(
        r"^client\.Client\.(\w+)$", run(released, [sys.executable, HERE / "surface.py"]), re.MULTILINE
    )
    unused = {name for name in calls if f"client.{name}(" not in (HERE / "product.py").read_text()}
    assert unused == {"__init__", "close"}
    assert set(calls) <= set(dir(Client))


def stored(database_url, columns=None):
    """Every row of every table, in the columns that `columns` lists or else in all."""
    with closing(Database(database_url)) as database, database.read() as connection:
        found, kind = inspect(connection), "blob" if database.is_sqlite else "text"
        columns = columns or {
            table: ", ".join(f'CAST("{each["name"]}" AS {kind})' for each in found.get_columns(table))
            for table in found.get_table_names()
            if not _MOVING.fullmatch(table)
        }
        selecting = (f"SELECT {names} FROM {table}" for table, names in columns.items())
        return columns, dict(
            zip(columns, (Counter(connection.exec_driver_sql(each)) for each in selecting), strict=True)
        )


@EVERY_RELEASE
def test_a_database_that_the_release_filled_opens_whole(released, database_url, tmp_path, sink):
    later, port, inbox_port = sink.hook(), free_port(), free_port()
    api, inbound = (
        Api(f"http://127.0.0.1:{port}", ADMIN_KEY),
        testing.signed_request(SOURCE_SECRET, id="inbound", type="a", data={}),
    )
    with ExitStack() as started:
        settings = {
            **installation(database_url, started.enter_context(Redis(tmp_path))),
            "PORT": port,
            "DISPATCHER_SOURCE_OURS_SECRETS": SOURCE_SECRET,
        }

        def start(*arguments, **more):
            env, log = environment(**settings | more), tmp_path / f"old-{arguments[0]}.log"
            return started.enter_context(Process([*OLD_COMMAND, *arguments], log, env=env, cwd=released))

        run(released, [*OLD_COMMAND, "migrate"], **settings)
        running = [
            start("web"),
            start("worker"),
            start("receive", "--source", "ours:standard", PORT=inbox_port),
        ]
        key = re.search(r"dsk_\w+", run(released, [*OLD_COMMAND, "keys", "create", "old"], **settings))[0]
        run(
            released,
            [*OLD_COMMAND, "staff", "add", "ada@example.com", "--password-stdin"],
            PASSWORD,
            **settings,
        )
        running[0].wait_until(lambda: is_listening(port) and is_listening(inbox_port))
        Api(f"http://127.0.0.1:{inbox_port}", "").post(
            "/webhooks/ours", data=inbound.body, headers=inbound.headers
        )
        link, secret = product(released, api, "use", sink.hook().url, sink.hook(400).url, later.url).split()
        ada = Visitor(api)
        ada.sign_in("ada@example.com", PASSWORD)
        Visitor(api).sign_in("nobody@example.com", expect=None)
        run(released, [*OLD_COMMAND, "inbox", "pause"], **settings)
        shown = product(released, api, "read")
        assert [each.stop() for each in running] == [0, 0, 0]
    columns, rows = stored(database_url)
    if COMMIT in released.name:  # test_old_rows.py fills more of the later tables.
        assert [table for table, found in rows.items() if not found] == ["webhook_inbox_resources"]

    (tmp_path / "new").mkdir()
    assert run_cli("migrate", env=environment(**settings)).stdout == "The database is up to date.\n"
    inbox = run_cli("inbox", "list", "--json", env=environment(DATABASE_URL=database_url), check=True)
    assert "inbound" in inbox.stdout
    migrated = stored(database_url, columns)[1]
    assert migrated.pop("webhook_state") >= rows.pop("webhook_state")  # Migrations note their progress there.
    assert migrated == rows
    with Stack(database_url, tmp_path / "new") as stack:
        assert product(released, Api(stack.url, key), "read") == shown
        assert "Refuses" in words(Visitor(stack).open(link.replace(api.url, stack.url)))
        Visitor(stack).sign_in("ada@example.com", PASSWORD)
        ada.origin = stack.url
        assert "Overview" in words(ada.get())
        [paused] = stack.api.every("/v1/endpoints", customer="later")
        stack.api.patch(f"/v1/endpoints/{paused['id']}", {"status": "active"})
        [request] = later.wait()
        assert Webhook(secret).verify(request.body, request.headers)["data"] == 2
        assert (request.headers["x-key"], len(request.headers["webhook-signature"].split())) == ("kept", 2)


def released_worker(released, stack):
    return Process([*ON_NEWER_TABLES, "worker"], stack.folder / "old.log", env=stack.env, cwd=released)


def test_a_released_worker_cannot_take_what_it_would_send_wrongly(released, start_stack, sink):
    stack = start_stack(workers=0, DISPATCHER_TRANSFORMATIONS=1)
    customer, plain, guarded = stack.customer(), sink.hook(), sink.hook()
    issuer = sink.hook(Answer(200, b'{"access_token": "issued"}'))
    for settings in (
        {"oauth2": {"token_url": issuer.url, "client_id": "a", "client_secret": "b"}},
        {"transformation": {"code": "function handler(webhook) { return webhook }"}},
        {"header_prefix": "svix"},
    ):
        customer.endpoint(guarded, **settings)
    customer.endpoint(plain)
    with released_worker(released, stack) as old:
        for count in (1, 2, 3):
            customer.emit()
            plain.wait(count)
        assert old.stop() == 0
    assert guarded.requests == []
    stack.add_workers()
    assert {(each["status"], each["attempt_count"]) for each in customer.settle()} == {("succeeded", 1)}


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_a_released_worker_sends_nothing_once_payloads_are_encrypted(released, start_stack, sink):
    stack = start_stack(workers=0, DISPATCHER_ENCRYPT_PAYLOADS=1)
    customer, hook = stack.customer(), sink.hook()
    customer.endpoint(hook)
    for command in ("pause", "resume"):
        stack.cli(command, check=True)
    customer.emit()
    redis, beats = stack.services.queues.redis, set()

    def has_looked_for_work():
        beats.update(redis.hget(each, "last_heartbeat") for each in redis.smembers("rq:workers"))
        return len(beats) > 1

    with released_worker(released, stack) as old:
        old.wait_until(has_looked_for_work)
        assert old.stop() == 0
    assert hook.requests == []
    stack.add_workers()
    assert hook.wait()[0].json["data"] == {"n": 1}
