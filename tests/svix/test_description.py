"""Calls that Svix's published description allows."""

import uuid
from contextlib import nullcontext

import pytest

from dispatcher.common.errors import Invalid
from dispatcher.db import tables
from dispatcher.operations.svix.shapes.extras import check_portable
from tests.integration import ONE_DATABASE
from tests.svix.conftest import App, at_once


def test_a_channel_may_hold_a_plus(app, sink):
    app.endpoint(hook := sink.hook(), channels=["+4670"])
    app.send(channels=["4670"])
    message = app.send(channels=["+4670"])
    assert [each.headers["svix-id"] for each in hook.wait()] == [message["id"]]
    assert [each["id"] for each in app.get("/msg", channel="+4670")["data"]] == [message["id"]]


@ONE_DATABASE
@pytest.mark.parametrize(
    ("params", "body", "content_type"),
    [
        ({"otel": {"team": "billing"}, "x": [1]}, b'{"n": 1}', "application/json"),
        ({"headers": ["for", "the code"]}, b'{"n": 1}', "application/json"),
        ({"rawPayload": "<a/>", "headers": {"CONTENT-TYPE": "text/xml", "n": 1}}, b"<a/>", "text/xml"),
    ],
)
def test_transformations_params_may_hold_anything(app, sink, params, body, content_type):
    app.endpoint(hook := sink.hook())
    app.send(transformationsParams=params)
    [request] = hook.wait()
    assert (request.body, request.headers["content-type"]) == (body, content_type)


def test_putting_a_uid_again_and_again_makes_one_thing(account, sink):
    uid, url = uuid.uuid4().hex, sink.hook().url
    for path, body in [
        (f"/app/{uid}", {"name": "A"}),
        (f"/app/app_{uid[:8]}", {"name": "A"}),
        (f"/app/{uid}-2", {"name": "A", "uid": f"{uid}-2"}),
        (f"/app/{uid}-2/endpoint/main", {"url": url, "uid": "main"}),
        (f"/app/{uid}/endpoint/main", {"url": url}),
        (f"/app/{uid}/endpoint/ep_main", {"url": url, "uid": None}),
    ]:
        made = at_once(4, lambda _, path=path, body=body: account.call("PUT", path, body))
        made += [account.call("PUT", path, body, expect=200) for _ in range(2)]
        assert {(each["id"], each["uid"]) for each in made} == {(made[0]["id"], path.rpartition("/")[2])}
    assert len(account.get(f"/app/{uid}/endpoint")["data"]) == 2


@ONE_DATABASE
def test_putting_by_id_makes_nothing_and_replaces_the_uid(app, sink):
    body = {"url": sink.hook().url}
    made = app.post("/endpoint", body | {"uid": "main"})
    assert app.call("PUT", f"/endpoint/{made['id']}", body)["uid"] is None
    app.call("PUT", f"/endpoint/ep_{'0' * 27}", body, expect=404)
    app.account.call("PUT", f"/app/app_{'0' * 27}", {"name": "A"}, expect=404)
    [error] = app.call("PUT", "/endpoint/a b", body, expect=422)["detail"]
    assert error["loc"][-1] == "uid"


@ONE_DATABASE
def test_a_fractional_rate_outlasts_being_read_and_sent_back(app, api, sink):
    made = app.native.endpoint(sink.hook(), rate_limit=0.1)
    api.call("PUT", f"/v1/customers/{app.uid}", {"rate_limit": 2.4})
    for path, ours, rate in [
        (f"/endpoint/{made['id']}", f"/v1/endpoints/{made['id']}", 0.1),
        ("", f"/v1/customers/{app.uid}", 2.4),
    ]:
        app.patch(path, {"throttleRate": app.get(path)["throttleRate"]})
        assert api.get(ours)["rate_limit"] == rate
        app.patch(path, {"throttleRate": 7})
        assert api.get(ours)["rate_limit"] == 7


@ONE_DATABASE
def test_expire_all_takes_a_thousand_sessions(app):
    app.account.post(
        f"/auth/app/{app.uid}/expire-all", {"sessionIds": list(map(str, range(1000)))}, expect=204
    )


@ONE_DATABASE
def test_code_that_needs_what_only_svix_gives_it_is_refused(app, sink):
    app.endpoint(sink.hook(), uid="main")
    code = "function handler(w) { w.payload = w.transformationsParams.short; return w }"
    [error] = app.patch("/endpoint/main/transformation", {"code": code}, expect=422)["detail"]
    assert (error["loc"], "`transformationsParams`" in error["msg"]) == (["body", "code"], True)


@pytest.mark.parametrize(
    ("code", "is_portable"),
    [
        ("w.headers = {key: w.env.KEY}", False),
        ("w?.['env'].KEY", False),
        ("const {payload, env} = w", False),
        ("const {env: variables} = w", False),
        ("const {env: {KEY}} = w", False),
        ("w.url = ok ? w.env : 'https://example.com' + w.payload.id", False),
        ("w.payload[w.env.FIELD] = 1", False),
        ("w.payload = {env: w.payload.meta.env, environment: 1, $env: 2}", True),
        ("function handler({payload, env}) { return {payload} }", False),
        ("const handler = (hook) => hook.env.KEY", False),
        ("w.url += '?env=prod'; w.headers['x-env'] = 'Deployed to env ' + 1 // env", True),
        ("const {env} = w.payload, data = w.payload.data; w.payload = data.env", True),
        ("w.payload = {'env': 'live'}", True),
        ("  // w.env is not needed\nreturn w", True),
    ],
)
def test_only_code_that_may_read_the_variables_is_refused(code, is_portable):
    with nullcontext() if is_portable else pytest.raises(Invalid, match="`env`"):
        check_portable(code if "handler" in code else f"function handler(w) {{\n{code}\n}}")


@ONE_DATABASE
def test_applications_that_only_send_to_svix_play_can_be_left_out(stack, sink):
    mixed, playing, empty = App(stack), App(stack), App(stack)
    for app in (playing, mixed):
        made = app.endpoint(sink.hook(), disabled=True)
        with stack.services.database.write() as connection:  # The API would look the name up.
            its = tables.endpoints.update().where(tables.endpoints.c.id == made["id"])
            connection.execute(its, {"url": "https://play.svix.com/in/e_1/"})
    mixed.endpoint(sink.hook())
    found = playing.account.get("/app", exclude_apps_with_svix_play_endpoints="true", order="descending")
    assert [each["id"] for each in found["data"][:2]] == [empty.id, mixed.id]


@ONE_DATABASE
def test_new_schemas_replace_only_an_example_that_came_from_the_old(account, api):
    ours, theirs = uuid.uuid4().hex, uuid.uuid4().hex
    api.call("PUT", f"/v1/event-types/{ours}", {"example": {"n": 1}})
    account.post("/event-type", {"name": theirs, "description": "", "schemas": {"1": {"examples": [{}]}}})
    for name, example in [(ours, {"n": 1}), (theirs, None)]:
        account.patch(f"/event-type/{name}", {"schemas": {"1": {"type": "object"}}})
        assert api.get(f"/v1/event-types/{name}")["example"] == example
