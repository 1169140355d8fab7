"""Requests that are repeated, or that race, make one thing."""

import json
import uuid

from sqlalchemy import select

from dispatcher.common import clock
from dispatcher.db import tables
from tests.support.api import Api
from tests.svix.conftest import App, at_once


def test_an_event_id_is_unique_within_an_application(stack, app):
    responses = at_once(
        8, lambda _: app.request("POST", "/msg", {"eventType": "a", "payload": {}, "eventId": "a.1"})
    )
    assert sorted(each.status_code for each in responses) == [202] + [409] * 7
    assert App(stack).send(eventId="a.1")["id"] != app.get("/msg/a.1")["id"]


def test_a_key_repeats_the_first_message_for_twelve_hours(stack, app):
    key = {"Idempotency-Key": "daily"}
    [first] = {
        json.dumps(each) for each in at_once(8, lambda n: app.send(key, payload={"n": n}, eventId="one"))
    }
    with stack.services.database.write() as connection:
        its = tables.events.update().where(tables.events.c.id == json.loads(first)["id"])
        connection.execute(its, {"created_at": clock.after(-13 * 3600)})
    assert app.send(key, payload={"n": "next day"})["payload"] == {"n": "next day"}
    assert len(app.get("/msg")["data"]) == 2


def test_a_key_covers_any_post_but_not_an_error_nor_another_caller(stack, app, sink):
    key, body = {"Idempotency-Key": "k"}, {"url": sink.hook().url}
    app.post("/endpoint", {"url": "nonsense"}, headers=key, expect=422)
    [made] = {
        each["id"] for each in at_once(8, lambda _: app.post("/endpoint", body, headers=key, expect=201))
    }
    secrets = set()
    for _ in range(2):
        app.post(f"/endpoint/{made}/secret/rotate", headers=key, expect=204)
        secrets.add(app.get(f"/endpoint/{made}/secret")["key"])
    assert len(secrets) == 1
    assert Api(app.url, stack.api_with("admin").key).post("/endpoint", body, headers=key)["id"] != made

    token = app.account.post(f"/auth/app-portal-access/{app.uid}", headers=key)["token"]
    theirs = select(tables.answers.c.answer).where(tables.answers.c.customer_id == app.uid)
    with stack.services.database.read() as connection:
        assert token not in "".join(kept := connection.scalars(theirs).all())
        assert len(kept) == 4
    app.delete("")
    with stack.services.database.read() as connection:
        assert connection.scalars(theirs).all() == []


def test_racing_requests_make_one_application(account):
    uid = uuid.uuid4().hex
    body = {"eventType": "a", "payload": {}, "application": {"name": "New", "uid": uid}}
    made = at_once(
        10,
        lambda n: (
            account.post(f"/app/{uid}/msg", body)
            if n % 2
            else account.post("/app?get_if_exists=true", body["application"])
        ),
    )
    assert {each["id"] for each in made[::2]} == {account.get(f"/app/{uid}")["id"]}
    assert len(account.get(f"/app/{uid}/msg")["data"]) == 5


def test_a_key_reveals_no_payload_to_an_emit_key_and_leaves_our_own_keys_alone(stack, app):
    key, ours = {"Idempotency-Key": "order-1"}, app.native.emit(idempotency_key="order-1")
    first = app.send(key, payload={"private": 1})
    again = Api(app.url, stack.api_with("emit").key).post(
        "/msg", {"eventType": "a", "payload": {}}, headers=key
    )
    assert (again["id"], again["payload"]) == (first["id"], {})
    assert app.native.emit(idempotency_key="order-1")["id"] == ours["id"] != first["id"]
