"""What released commits stored opens whole after `dispatcher migrate`."""

import json
from contextlib import closing
from datetime import UTC, datetime
from unittest import mock

import pytest
from sqlalchemy import inspect
from standardwebhooks import Webhook

from dispatcher.common import clock
from dispatcher.db import migrate, tables
from dispatcher.db.database import Database
from dispatcher.migrations import chunks
from tests.pages.visitors import Visitor, words
from tests.promises.old_data import ERASED_WORD, TOKEN, WORD, restore
from tests.sender.test_store import differences
from tests.support.api import Api, Customer
from tests.support.dumps import dump
from tests.support.processes import environment, run_cli
from tests.support.sink import Sink
from tests.support.stack import SECRET_KEY, Stack
from tests.support.waiting import wait_for
from tests.svix import live_account

# 1f23e8f encrypted its payloads. 8012ed3 was paused, and had masked 1f23e8f's plain data halfway.
FIRST, ENCRYPTED, HALFWAY = "07e404e", "1f23e8f", "8012ed3"
# These follow the date, or are sentences that may improve.
CHANGING = {"rotation_ends_at", "summary", "next_step", "resend_refusal"}


def row_counts(database):
    with database.read() as connection:
        return {
            table: connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()
            for table in inspect(connection).get_table_names()
        }


def migrate_on_its_day(database, facts):
    """While its links have not expired, which they then never do. In small chunks, so there are several."""
    then = datetime.fromtimestamp(facts["made_at"], UTC)
    with mock.patch.object(clock, "now", return_value=then), mock.patch.object(chunks, "_ROWS", 7):
        migrate.upgrade(database, "sender", [SECRET_KEY])
    with database.write() as connection:
        for table in (tables.portal_links, tables.staff_links, tables.staff_sessions):
            connection.execute(table.update().values(expires_at=clock.after(3600)))


@pytest.fixture(scope="module")
def upgraded(new_database, tmp_path_factory, request):
    """Gives a dump's running installation, which the tests share, with its `facts` and its `hook`."""
    stacks = {}

    def start(name):
        facts = restore(name, url := new_database())
        with closing(Database(url)) as database:
            counts = row_counts(database)
            migrate_on_its_day(database, facts)
            changed = {table for table, count in counts.items() if row_counts(database).get(table) != count}
        settings = {"DISPATCHER_TRANSFORMATIONS": 1, "DISPATCHER_RETENTION_DAYS": 36500}
        stack = Stack(url, tmp_path_factory.mktemp(name), workers=0, **settings)
        request.addfinalizer(stack.close)
        stack.facts, stack.changed_tables = facts, changed
        stack.responses = {path: Api(stack.url, facts["key"]).get(path) for path in facts["responses"]}
        stack.paused_at = json.loads(stack.cli("status", "--json", check=True).stdout)["sending_paused_at"]
        # The dump's servers are gone, so the endpoint that has work gets a new one before a worker starts.
        stack.hook = stack.enter_context(Sink()).hook()
        change(stack, "recovering", url=stack.hook.url)
        if name == HALFWAY:
            stack.cli("resume", check=True)
        stack.add_workers()
        return stack

    return lambda name: stacks.get(name) or stacks.setdefault(name, start(name))


@pytest.fixture(params=[FIRST, ENCRYPTED, HALFWAY])
def name(request):
    return request.param


def change(stack, customer_id, **fields):
    [endpoint] = stack.api.every("/v1/endpoints", customer=customer_id)
    return stack.api.patch(f"/v1/endpoints/{endpoint['id']}", fields)


def customer_named(stack, customer_id):
    customer = Customer(stack.api)
    customer.id = customer_id
    return customer


def lost(before, now, path=""):
    """Where `now` differs, apart from fields that it has gained and tokens that it masks."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before.keys() - CHANGING:
            yield from lost(before[key], now.get(key, "absent"), f"{path} {key}")
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for pair in zip(before, now, strict=True):
            yield from lost(*pair, path)
    elif before != now and not (TOKEN in str(before) and "***" in str(now)):
        yield path, before, now


def test_every_row_and_every_response_is_kept(upgraded, name):
    stack = upgraded(name)
    assert stack.changed_tables <= {"webhook_state", "webhook_dispatcher_compatibility"}
    assert differences(stack.services.database) == []
    before, private = stack.facts["responses"], stack.facts["private"]
    # Quotes from a payload leave an endpoint's error, and go when the payload is erased.
    kept = {
        path: response | ({"last_error": mock.ANY} if path.startswith("/v1/endpoints/") else {})
        for path, response in before.items()
        if private["erased"]["id"] not in (response.get("event"), response.get("id"))
    }
    assert list(lost(kept, stack.responses)) == []
    assert stack.responses[f"/v1/events/{private['kept']['id']}"]["data"] == {"word": WORD}
    assert set(stack.facts["audit_log"]) <= {each["id"] for each in stack.api.every("/v1/audit-log")}
    for attempt_id, body in stack.facts["bodies"].items():
        assert stack.api.request("GET", f"/v1/attempts/{attempt_id}/body").text == body


def test_only_a_real_pause_stays_and_a_waiting_delivery_is_signed_with_its_old_secret(upgraded, name, sink):
    stack, hook = upgraded(name), sink.hook()
    assert bool(stack.paused_at) == (name == HALFWAY)
    change(stack, "later", url=hook.url, status="active")
    [request] = hook.wait()
    assert Webhook(stack.facts["secret"]).verify(request.body, request.headers)["data"] == 2
    assert request.headers["x-key"] == "kept"


def test_a_recovery_that_was_left_halfway_is_finished_once(upgraded, name):
    stack = upgraded(name)
    path = f"/v1/recoveries/{stack.facts['recovery']}"
    wait_for(lambda: stack.api.get(path)["finished_at"])
    assert stack.api.get(path)["done"] == len(customer_named(stack, "recovering").settle()) == 60
    assert sorted(each.json["data"]["n"] for each in stack.hook.requests) == list(range(60))


def test_people_keep_their_access(upgraded, name):
    stack = upgraded(name)
    assert "Refuses" in words(Visitor(stack).open(stack.facts["link"]))
    Visitor(stack).sign_in("ada@example.com")
    (signed_in := Visitor(stack)).session.cookies.update(stack.facts["cookies"])
    assert "Overview" in words(signed_in.get("/staff/"))


def test_the_inbox_keeps_its_events(upgraded, name):
    assert "inbound" in upgraded(name).cli("inbox", "list", "--json", check=True).stdout


def test_tokens_are_masked_and_quotes_are_erased_with_their_payload(upgraded, name):
    stack = upgraded(name)
    private, database = stack.facts["private"], stack.services.database
    assert [each for each in (TOKEN, ERASED_WORD) if each in dump(database)] == []
    assert (WORD in dump(database)) == (name != ENCRYPTED)
    assert stack.api.get(f"/v1/endpoints/{private['secret']['id']}")["url"] == private["secret"]["url"]
    [found] = stack.api.every("/v1/deliveries", event=private["kept"]["id"], endpoint=private["secret"]["id"])
    assert TOKEN not in json.dumps(stack.api.get(f"/v1/deliveries/{found['id']}"))

    stack.api.delete(f"/v1/events/{private['kept']['id']}/data")
    assert WORD not in dump(database)
    for each in stack.api.every("/v1/deliveries", customer="private"):
        shown = json.dumps(stack.api.get(f"/v1/deliveries/{each['id']}"))
        assert [word for word in (WORD, ERASED_WORD) if word in shown] == []


@pytest.mark.parametrize("name", [ENCRYPTED, HALFWAY])
def test_filters_subscriptions_and_batches_work_as_new_ones_do(upgraded, name):
    stack = upgraded(name)
    made, customer = stack.facts["polling"], customer_named(stack, "polling")

    def polled(endpoint):
        messages = stack.api.post(f"/v1/endpoints/{endpoint['id']}/poll", {"wait": 0})["data"]
        return [each["headers"]["webhook-id"] for each in messages]

    assert polled(made["narrowed"]) == [made["wanted"]["id"]]
    assert customer.delivery(made["unwanted"], made["narrowed"])["cause"] == "unsubscribed"
    matching = customer.emit(data={"lines": ["a"]})
    assert polled(made["filtered"]) == [matching["id"]]
    (ada := Visitor(stack)).sign_in("ada@example.com")
    page = ada.get("search", q=made["batch"]["id"]).text
    assert [each["id"] in page for each in made["batch"]["data"]] == [True] * 3


def test_a_chain_that_ends_before_its_certificate_is_warned_of(upgraded):
    stack = upgraded(ENCRYPTED)
    endpoint = stack.facts["chain"]
    wanted = {"customer": "_system", "type": "endpoint.certificate_expiring", "reference": endpoint["id"]}
    [notice] = wait_for(lambda: stack.api.every("/v1/events", **wanted))
    assert stack.api.get(f"/v1/events/{notice['id']}")["data"]["expires_at"] == endpoint["ends"]


def test_a_later_import_from_svix_undoes_nothing_that_was_changed_here(upgraded):
    stack = upgraded(ENCRYPTED)
    with live_account.LiveAccount() as live:
        live.lists, live.documents = stack.facts["svix"]["lists"], stack.facts["svix"]["documents"]
        for each in (each for listed in live.lists.values() for each in listed):
            each["name" if each.get("id", "").startswith("app_") else "description"] = "There"
        report = live_account.run(stack, live)
    for uid, wanted in (("edited", "Here"), ("followed", "Old")):
        assert stack.api.get(f"/api/v1/app/{uid}")["name"] == ("Here" if uid == "edited" else "Acme")
        for path in (f"app/{uid}/endpoint/main", f"event-type/{uid}"):
            assert stack.api.get(f"/api/v1/{path}")["description"] == wanted
    assert report.count("may have been changed here") == 6
    assert "event type erased: It was not copied" in report
    assert "application erased: It was not copied" in report
    assert "event type erased: It was not copied" in report


def test_the_audit_log_says_who_made_what_and_who_has_unsubscribed(upgraded):
    stack = upgraded(ENCRYPTED)
    made, portal = stack.facts["access"], Visitor(stack)

    def poll(expect):
        Api(stack.url, made["token"]).post(f"/v1/endpoints/{made['polled']}/poll", {"wait": 0}, expect=expect)

    portal.open(made["by_key"])
    poll(200)
    Visitor(stack).open(made["to_system"], 401)
    stack.api.delete(f"/v1/keys/{made['key']}")
    portal.get(expect=401)
    poll(401)
    Visitor(stack).open(made["unrelated"])

    Visitor(stack).get(made["invitation"])
    with stack.services.database.read() as connection:
        maker = connection.execute(tables.staff_links.select()).one().maker
        assert connection.execute(tables.staff_accounts.select().filter_by(id=maker)).one().email == (
            "ada@example.com"
        )

    emails = {"alert_emails": ["annlee+a@gmail.com", "back@acme.example"]}
    shown = stack.api.call("PUT", "/v1/customers/access", emails)
    assert (shown["alert_emails"], shown["unsubscribed_emails"]) == (
        ["back@acme.example"],
        ["annlee+a@gmail.com"],
    )


def test_a_migration_without_the_right_key_changes_nothing(database_url, tmp_path):
    restore(FIRST, database_url)

    def stored():
        with closing(Database(database_url)) as database, database.read() as connection:
            names = inspect(connection).get_table_names()
            return {each: connection.exec_driver_sql(f"SELECT * FROM {each}").all() for each in names}

    def run(**settings):
        return run_cli("migrate", env=environment(DATABASE_URL=database_url, **settings), cwd=tmp_path)

    before = stored()
    assert "DISPATCHER_SECRET_KEY: is needed" in run().stderr
    assert "DISPATCHER_SECRET_KEY: does not open" in run(DISPATCHER_SECRET_KEY="w" * 32).stderr
    assert (stored(), list(tmp_path.iterdir())) == (before, [])
    key = {"DISPATCHER_SECRET_KEY": SECRET_KEY}
    if database_url.startswith("sqlite"):  # There it may be in the data folder instead.
        (tmp_path / "dispatcher-data").mkdir()
        (tmp_path / "dispatcher-data" / "secret-key").write_text(key.popitem()[1])
    assert run(**key).stdout == "The database is up to date.\n"


def test_what_waited_past_its_retention_gets_a_weeks_warning(database_url, tmp_path):
    restore(FIRST, database_url)
    with closing(Database(database_url)) as database:
        migrate.upgrade(database, "sender", [SECRET_KEY])
    with Stack(database_url, tmp_path, workers=0) as stack:
        change(stack, "recovering", status="disabled")
        [waiting] = stack.api.every("/v1/deliveries", customer="later", status="pending")
        stack.add_workers()
        wait_for(lambda: not stack.api.every("/v1/events", customer="acme"))
        assert stack.api.get(f"/v1/deliveries/{waiting['id']}")["status"] == "pending"
        warnings = {"type": "endpoint.deliveries_expiring", "reference": waiting["endpoint"]}
        [warning] = wait_for(lambda: stack.api.every("/v1/events", customer="_system", **warnings))
        expires_at = stack.api.get(f"/v1/events/{warning['id']}")["data"]["expires_at"]
        assert clock.after(6 * 86400) < datetime.fromisoformat(expires_at) < clock.after(7 * 86400)


def test_a_staff_address_that_was_stored_as_pasted_becomes_bare_unless_that_is_taken(database_url):
    restore(FIRST, database_url)
    pasted = ["<bob@example.com>", "bob@example.com,", "<ada@example.com>", "no@address!"]
    accounts = tables.staff_accounts
    with closing(Database(database_url)) as database:
        with database.write() as connection:
            row = {"role": "viewer", "password_hash": "", "created_at": clock.now()}
            connection.execute(accounts.insert(), [{"id": each, "email": each, **row} for each in pasted])
        migrate.upgrade(database, "sender", [SECRET_KEY])
        with database.read() as connection:
            now = {each.id: each.email for each in connection.execute(accounts.select())}
    assert [now[each] for each in pasted] == ["bob@example.com", *pasted[1:]]


def test_all_that_was_stored_is_live_and_an_admin_key_reaches_every_environment(upgraded, name):
    stack = upgraded(name)
    old = Api(stack.url, stack.facts["key"])
    assert [(each["name"], each["alerts"]) for each in old.get("/v1/environments")["data"]] == [
        ("live", True)
    ]
    for key in old.every("/v1/keys"):
        assert key["environment"] == ("*" if key["scope"] in ("admin", "metrics") else "live")
    assert {each["version"] for each in old.every("/v1/endpoints") + old.every("/v1/deliveries")} == {None}
    other = old.new_environment()
    for path in ("customers", "endpoints", "events", "deliveries", "event-types", "audit-log"):
        assert other.every(f"/v1/{path}") == []
    old.delete(f"/v1/environments/{other.environment}")
