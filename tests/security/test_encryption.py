"""Payloads and responses at rest."""

import base64
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from dispatcher.db.tables import attempts, events
from tests.pages.visitors import Visitor, portal_link, words
from tests.support.processes import run_cli
from tests.support.sink import Answer
from tests.support.stack import SECRET_KEY, Stack

ON = {"DISPATCHER_ENCRYPT_PAYLOADS": "true"}
NEW_KEY = "the key that follows the first and is long enough"
WRAP = {"code": "function handler(webhook) { webhook.payload = {wrapped: webhook.payload}; return webhook }"}


def echo(request):
    return Answer(200, request.body, {"x-echo": request.body.decode()})


def dump(url):
    """As the database's own tool writes it."""
    if url.startswith("postgres"):
        return subprocess.run(["pg_dump", url], capture_output=True, text=True, check=True).stdout.lower()
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        return "\n".join(connection.iterdump()).lower()


def shows(dumped, text):
    """In the clear, in hex, or in base64 from any offset."""
    shifted = (base64.b64encode(text.encode()[start:]).decode()[:16] for start in range(3))
    return any(each.lower() in dumped for each in (text, text.encode().hex(), *shifted))


def damage(stack, event):
    with stack.services.database.write() as connection:
        connection.exec_driver_sql(
            f"UPDATE {events.name} SET data = substr(data, 1, length(data) - 1) WHERE id = '{event['id']}'"
        )


def require_readable(stack, event, text):
    assert stack.api.get(f"/v1/events/{event['id']}")["data"] == {"card": text}
    listed = stack.api.every("/v1/deliveries", event=event["id"])
    assert len(listed) == 2
    for delivery in listed:
        attempt = stack.api.get(f"/v1/deliveries/{delivery['id']}")["attempts"][0]
        body = stack.api.request("GET", f"/v1/attempts/{attempt['id']}/body").text
        assert text in body
        assert attempt["response_body"] == attempt["response_headers"]["x-echo"] == body


@pytest.mark.slow
def test_a_dump_holds_no_payload_old_rows_stay_readable_and_keys_rotate(database_url, tmp_path_factory, sink):
    def installation(**settings):
        return Stack(
            database_url, tmp_path_factory.mktemp("encrypted"), DISPATCHER_TRANSFORMATIONS=1, **settings
        )

    old_text, new_text, hook = "written-in-the-clear", "written-under-a-key", sink.hook(echo)
    with installation() as stack:
        customer = stack.customer()
        customer.endpoint(hook, filter=[{"path": "card", "op": "exists", "value": True}])
        customer.endpoint(hook, transformation=WRAP)
        old = customer.emit(data={"card": old_text})
        customer.settle()

    with installation(**ON) as stack:
        customer.api = stack.api
        new = customer.emit(data={"card": new_text}, idempotency_key="once")
        assert customer.emit(data={"card": new_text}, idempotency_key="once")["id"] == new["id"]
        customer.settle()
        assert [new_text in each.body.decode() for each in hook.requests] == [False, False, True, True]
        dumped = dump(database_url)
        assert (shows(dumped, old_text), shows(dumped, new_text)) == (True, False)
        require_readable(stack, old, old_text)
        portal = Visitor(stack)
        portal.open(portal_link(customer))
        for delivery in customer.deliveries(event=new["id"]):
            assert words(portal.get(f"deliveries/{delivery['id']}")).count(new_text) >= 3

        assert "1 payloads and 2 attempts" in stack.cli("reencrypt", check=True).stdout
        assert not shows(dump(database_url), old_text)
        assert "0 payloads and 0 attempts" in stack.cli("reencrypt", check=True).stdout
        both = stack.env | {"DISPATCHER_SECRET_KEY": json.dumps([NEW_KEY, SECRET_KEY])}
    assert "2 payloads and 4 attempts" in run_cli("reencrypt", env=both, check=True).stdout

    with installation(DISPATCHER_SECRET_KEY=NEW_KEY) as stack:  # With the setting off again.
        customer.api = stack.api
        require_readable(stack, old, old_text)
        require_readable(stack, new, new_text)
        stack.api.post(f"/v1/deliveries/{customer.deliveries(event=old['id'])[0]['id']}/resend")
        assert old_text in hook.wait(5)[4].body.decode()


@pytest.mark.parametrize("batch", [None, {"max_events": 10, "max_wait": 0}], ids=["singly", "batched"])
@pytest.mark.slow
def test_a_damaged_payload_fails_alone_and_a_pause_still_works(start_stack, sink, batch):
    stack = start_stack(**ON)
    customer, hook = stack.customer(), sink.hook()
    customer.endpoint(hook, batch=batch)
    stack.cli("pause", check=True)
    whole, damaged = customer.emit_many(2)
    assert customer.verdicts(whole)[0]["code"] == "sending_paused"
    damage(stack, damaged)
    stack.cli("resume", check=True)
    customer.delivery(whole, status="succeeded")
    customer.delivery(damaged, status="failed", cause="internal_error")
    [request] = hook.wait(1)
    assert whole["id"] in request.body.decode()
    assert stack.api.get(f"/v1/events/{damaged['id']}", expect=409)["code"] == "payload_unreadable"
    stack.api.delete(f"/v1/events/{damaged['id']}/data")


@pytest.mark.slow
def test_what_no_key_opens_breaks_no_list_recovery_or_repeated_emit(start_stack, sink):
    stack = start_stack(DISPATCHER_TRANSFORMATIONS=1, **ON)
    api, customer = stack.api, stack.customer()
    endpoint, app = customer.endpoint(sink.hook(echo), transformation=WRAP), f"/api/v1/app/{customer.id}"
    damaged, whole = customer.emit(idempotency_key="once"), customer.emit()
    first, second = (customer.delivery(each, status="succeeded") for each in (damaged, whole))
    damage(stack, damaged)
    with stack.services.database.write() as connection:
        connection.exec_driver_sql(
            f"UPDATE {attempts.name} SET request_body = substr(request_body, 1, 30),"
            f""" response_body = '$sealed$AAAA', response_headers = '"$sealed$AAAA"'"""
            f" WHERE delivery_id = '{second['id']}'"
        )

    assert [each["payload"] for each in api.get(f"{app}/msg")["data"]] == [{"n": 1}, {"unreadable": True}]
    assert len(api.get(f"{app}/attempt/endpoint/{endpoint['id']}")["data"]) == 2
    assert api.get(f"/v1/deliveries/{second['id']}")["attempts"][0]["response_body"] is None
    for each in (first, second):
        refused = api.get(f"/v1/attempts/{each['attempts'][0]['id']}/body", expect=409)
        assert refused["code"] == "payload_unreadable"
    assert customer.emit(idempotency_key="once")["id"] == damaged["id"]

    portal = Visitor(stack)
    portal.open(portal_link(customer))
    portal.get(f"deliveries/{second['id']}")
    trial = {"preview": "yes", "sample": f"event {damaged['id']}", **WRAP}
    assert "No secret key opens" in words(portal.post(f"endpoints/{endpoint['id']}/transformation", **trial))

    late = customer.endpoint(hook := sink.hook())
    api.post(f"{app}/msg/{damaged['id']}/endpoint/{late['id']}/resend", expect=409)
    api.post(
        f"/v1/endpoints/{late['id']}/recover", {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"]}
    )
    assert whole["id"] in hook.wait(1)[0].body.decode()


def test_a_response_that_only_looks_encrypted_is_shown_as_it_came(customer, sink):
    customer.endpoint(sink.hook(Answer(200, b"$sealed$/wEA")))
    assert (
        customer.delivery(customer.emit(), status="succeeded")["attempts"][0]["response_body"]
        == "$sealed$/wEA"
    )


def test_what_a_transformation_takes_from_a_payload_is_not_stored_in_the_clear(start_stack, sink):
    stack, text, hook = start_stack(DISPATCHER_TRANSFORMATIONS=1, **ON), "taken-from-the-payload", sink.hook()
    customer = stack.customer()
    moving = "w.url = w.url.replace('//', `//${card}:pw@`) + '?card=' + card; w.headers = {'X-Card': card}"
    for step in ("throw new Error(card)", moving):
        code = f"function handler(w) {{ const card = w.payload.data.card\n{step}; return w }}"
        customer.endpoint(hook, transformation={"code": code})
    customer.emit(data={"card": text})
    assert {each["last_error"] for each in customer.settle()} == {
        None,
        f"The transformation failed at line 2: Error: {text}.",
    }
    assert hook.requests[0].headers["x-card"] == text
    assert not shows(dump(stack.env["DATABASE_URL"]), text)
