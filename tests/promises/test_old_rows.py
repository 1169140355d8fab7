"""What the last release stored in the clear is masked, or moved to where it is erased with its payload."""

import json
import subprocess
from contextlib import closing
from datetime import datetime

import pytest

from dispatcher.common import clock, ids
from dispatcher.db import tables
from dispatcher.db.database import Database
from dispatcher.db.tables import endpoints, state
from dispatcher.operations.installation import old_rows
from dispatcher.worker import maintenance
from tests.destinations.consumers import poll
from tests.security.test_expiry import apply_retention, warnings
from tests.support import released
from tests.support.api import Api, Customer
from tests.support.dumps import dump
from tests.support.processes import Process, environment, free_port, is_listening, run_cli
from tests.support.servers import Redis
from tests.support.sink import Answer
from tests.support.stack import ADMIN_KEY, FAST_RETRIES, SECRET_KEY, Stack, installation
from tests.support.waiting import wait_for

TOKEN, WORD, ERASED_WORD = "k3XqLm9ZpR2vTy7WcB4n", "pomegranate", "tangerine"
THROWS = "function handler(w) { throw new Error(w.payload.data.word) }"
COPIES = (
    "function handler(w) { const {word} = w.payload.data; w.url += '/' + word; w.headers = {word}; return w }"
)


def fill(api, sink):
    """Returns the customer, what it was given, and the hook behind the secret URL."""
    acme, secret = Customer(api), sink.hook(lambda request: Answer(404, request.target.encode()))

    def redirect(request):
        return Answer(302, headers={"location": f"/for/{request.json['data']['word']}"})

    made = {
        "secret": acme.endpoint(f"{secret.url}/{TOKEN}?code={TOKEN}", event_types=["invoice.*"]),
        "gone": acme.endpoint(f"{sink.hook(410).url}/{TOKEN}2", event_types=["invoice.*"]),
        "redirects": acme.endpoint(sink.hook(redirect), event_types=["invoice.*"]),
        "throws": acme.endpoint(sink.hook(), transformation={"code": THROWS}, event_types=["invoice.*"]),
        "unchanged": acme.endpoint(
            sink.hook(),
            transformation={"code": "function handler(w) { return w }"},
            event_types=["invoice.*"],
        ),
        "copies": acme.endpoint(sink.hook(), transformation={"code": COPIES}, event_types=["invoice.*"]),
    }
    made["kept"], made["erased"] = (acme.emit(data={"word": each}) for each in (WORD, ERASED_WORD))
    acme.settle()
    api.delete(f"/v1/events/{made['erased']['id']}/data")
    api.delete(f"/v1/endpoints/{made['gone']['id']}")
    acme.change(made["unchanged"], url=sink.hook(host="localhost").url)
    made["filtered"] = acme.endpoint(None, kind="poll", filter=[{"path": "$.lines[0]", "value": "a"}])
    made["polled"] = acme.endpoint(None, kind="poll", event_types=["slow.*"])
    made["wanted"] = acme.emit("slow.wanted", channels=["a"])
    made["unwanted"] = acme.emit("slow.unwanted", channels=["b"])
    acme.emit("slow.other")
    acme.change(made["polled"], event_types=["slow.wanted", "slow.unwanted"], channels=["a"])
    return acme, made, secret


@pytest.mark.parametrize(("by", "encrypts"), [("migrate", False), ("workers", True)])
def test_old_rows_are_rewritten_and_nothing_is_lost(database_url, tmp_path, sink, by, encrypts):
    (old := tmp_path / "old").mkdir()
    released.export(old, released.LATEST)
    options = {"DISPATCHER_TRANSFORMATIONS": 1, "DISPATCHER_ENCRYPT_PAYLOADS": int(encrypts)}
    with Redis(old) as redis:
        port = free_port()
        env = environment(**installation(database_url, redis), PORT=port, **FAST_RETRIES | options)
        old_env = env | {"PYTHONPATH": f"{env['PYTHONPATH']}:{old}"}

        def start(command):
            return Process([*released.COMMAND, command], old / f"{command}.log", env=old_env, cwd=old)

        assert start("migrate").popen.wait(60) == 0
        with start("web") as web, start("worker") as worker:
            web.wait_until(lambda: is_listening(port))
            acme, made, secret = fill(Api(f"http://127.0.0.1:{port}", ADMIN_KEY), sink)
            before = [
                acme.api.get(f"/v1/deliveries/{each['id']}")
                for each in acme.deliveries(event=made["kept"]["id"])
            ]
            assert (web.stop(), worker.stop()) == (0, 0)
    with closing(Database(database_url)) as database:
        assert [each for each in (TOKEN, ERASED_WORD) if each in dump(database)] == [TOKEN, ERASED_WORD]
        said = run_cli(
            "migrate", env=env if by == "migrate" else environment(DATABASE_URL=database_url)
        ).stdout
        assert ("Workers will finish" in said, TOKEN in dump(database)) == (by == "workers",) * 2

    with Stack(database_url, tmp_path, workers=0, **options) as stack:
        acme.api, reader = stack.api, stack.api_with("read")
        for path in (
            "/v1/endpoints",
            "/v1/deliveries",
            "/v1/audit-log",
            *(f"/v1/deliveries/{each['id']}" for each in before),
        ):
            assert TOKEN not in json.dumps(reader.get(path)), path
        stack.add_workers()
        with stack.services.database.read() as connection:
            wait_for(lambda: not old_rows.is_due(connection))
        stored = dump(stack.services.database)
        assert [each for each in (TOKEN, ERASED_WORD) if each in stored] == []
        assert (WORD in stored) != encrypts

        for was in (each for each in before if TOKEN not in each["url"]):
            now = stack.api.get(f"/v1/deliveries/{was['id']}")
            assert was.items() <= now.items()
        assert acme.reread(made["secret"])["url"] == made["secret"]["url"]
        assert [each["headers"]["webhook-id"] for each in poll(stack.api, made["polled"])] == [
            made["wanted"]["id"]
        ]
        assert acme.delivery(made["unwanted"], made["polled"])["cause"] == "unsubscribed"
        matching = acme.emit(data={"lines": ["a"], "word": "later"})
        assert [each["headers"]["webhook-id"] for each in poll(stack.api, made["filtered"])] == [
            matching["id"]
        ]
        assert secret.wait(3)[2].target == secret.requests[0].target
        stack.api.delete(f"/v1/events/{made['kept']['id']}/data")
        assert WORD not in dump(stack.services.database)
        assert acme.delivery(made["kept"], made["unchanged"])["url"] == made["unchanged"]["url"]

        late = acme.endpoint(sink.hook())
        with stack.services.database.write() as connection:  # As the older `web` would, before its restart.
            connection.execute(endpoints.update().filter_by(id=late["id"]), {"url": f"{late['url']}/{TOKEN}"})
            progress = {"migrated_at": clock.rfc3339(clock.after(-3601)), "is_second_pass": True}
            connection.execute(
                state.update().filter_by(name="masking_old_rows"), {"value": json.dumps(progress)}
            )
        wait_for(
            lambda: (
                maintenance.rewrite_old_rows(stack.services)
                and "masking_old_rows" not in dump(stack.services.database)
            )
        )
        assert TOKEN not in dump(stack.services.database)
        assert acme.reread(late)["url"].endswith(TOKEN)

        stack.env |= {"DISPATCHER_SECRET_KEY": json.dumps(["n" * 32, SECRET_KEY])}
        stack.cli("reencrypt", check=True)
    (rotated := tmp_path / "rotated").mkdir()
    with Stack(database_url, rotated, workers=0, DISPATCHER_SECRET_KEY="n" * 32, **options) as stack:
        acme.api = stack.api
        assert acme.reread(made["secret"])["url"] == made["secret"]["url"]
        twin = acme.endpoint(made["secret"]["url"])
        wanted = {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"], "dry_run": True}
        assert stack.api.post(f"/v1/endpoints/{twin['id']}/recover", wanted)["count"] == 4


def test_what_waited_past_its_retention_gets_a_weeks_warning(database_url, tmp_path):
    (old := tmp_path / "old").mkdir()
    env = environment(DATABASE_URL=database_url)
    subprocess.run(
        [*released.COMMAND, "migrate"], env=env, cwd=released.export(old, released.LATEST), check=True
    )
    then = clock.after(-100 * 86400)
    delivery_id = ids.floor("dlv", then) + "000000"
    endpoint = {"url": "https://example.com", "status": "paused", "credentials": "", "body_format": "raw"}
    delivery = {"event_id": "old", "endpoint_id": "ep", "status": "pending", "trigger": "first"}
    with closing(Database(database_url)) as database, database.write() as connection:
        for table, given in (
            (tables.customers, {"id": "acme"}),
            (endpoints, {"id": "ep", **endpoint, "failed_deliveries": []}),
            (tables.events, {"id": "old", "data": b"1"}),
            (tables.deliveries, {"id": delivery_id, **delivery, "next_attempt_at": then}),
        ):
            usual = {"customer_id": "acme", "created_at": then, "updated_at": then, "status_since": then}
            required = [
                each for each in table.c if not (each.nullable or each.server_default or each.key in given)
            ]
            connection.execute(
                table.insert(), {each.key: usual.get(each.key) or blank(each) for each in required} | given
            )
    with Stack(database_url, tmp_path, workers=0) as stack:
        for _ in range(2):
            apply_retention(stack)
        assert stack.api.get(f"/v1/deliveries/{delivery_id}")["status"] == "pending"
        [warning] = warnings(stack, {"id": "ep"})
        expires_at = stack.api.get(f"/v1/events/{warning['id']}")["data"]["expires_at"]
        assert clock.after(6 * 86400) < datetime.fromisoformat(expires_at) < clock.after(7 * 86400)


def test_a_recovery_that_the_last_release_left_halfway_is_finished_once(database_url, tmp_path, sink):
    (old := tmp_path / "old").mkdir()
    released.export(old, released.LATEST)
    with Redis(old) as redis:
        port = free_port()
        env = environment(**installation(database_url, redis), PORT=port)
        subprocess.run([*released.COMMAND, "migrate"], env=env, cwd=old, check=True)
        with Process([*released.COMMAND, "web"], old / "web.log", env=env, cwd=old) as web:
            web.wait_until(lambda: is_listening(port))
            customer, hook = Customer(Api(f"http://127.0.0.1:{port}", ADMIN_KEY)), sink.hook()
            events = customer.emit_many(60)
            wanted = {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"]}
            begun = customer.api.post(f"/v1/endpoints/{customer.endpoint(hook)['id']}/recover", wanted)
    assert 0 < begun["done"] < 60
    with Stack(database_url, tmp_path) as stack:
        wait_for(lambda: stack.api.get(f"/v1/recoveries/{begun['id']}")["outcome"] == "succeeded")
        assert stack.api.get(f"/v1/recoveries/{begun['id']}")["done"] == 60
    assert sorted(hook.event_ids) == [each["id"] for each in events]


def blank(column):
    return column.type.python_type()
