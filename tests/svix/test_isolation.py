import re

import pytest

from dispatcher.web.app import create_app
from tests.pages.visitors import path_for
from tests.support.api import Api
from tests.svix.conftest import App

SINCE = {"since": "2020-01-01T00:00:00Z"}


@pytest.fixture
def rules(stack):
    """Every route that names something of a customer's, so that one added later is tested too."""
    return [
        (method, rule.rule.replace("/app/<name>", "/app/<app>").replace("access/<name>", "access/<app>"))
        for rule in create_app(stack.services).url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if re.match(r"/api/v1/(?!event-type|<path).*<", rule.rule)
    ]


def things_of(app, sink, uid):
    endpoint = app.endpoint(sink.hook(), uid=f"endpoint-{uid}")
    message = app.send(eventId=f"message-{uid}")
    [attempt] = app.once_listed(f"/attempt/msg/{message['id']}")
    by_id = {"app": app.id, "endpoint": endpoint["id"], "name": endpoint["id"], "message": message["id"]}
    by_id |= {
        "attempt_id": attempt["id"],
        "task_id": app.post(f"/endpoint/{endpoint['id']}/recover", SINCE)["id"],
    }
    return by_id, by_id | {"app": app.uid, "endpoint": endpoint["uid"], "message": message["eventId"]}


def body_for(method, rule, sink):
    """One that would be accepted, so that the 404 is about the path."""
    if rule.endswith("/msg"):
        return {"eventType": "a", "payload": {}}
    if method == "PUT" and rule.endswith(("<name>", "<app>")):
        return {"url": sink.hook().url} if rule.endswith("<name>") else {"name": "Taken"}
    return {}


@pytest.mark.slow
def test_another_customers_ids_and_uids_are_not_found_on_any_route(stack, app, sink, rules):
    ours, other = things_of(app, sink, "ours")[0], App(stack)
    theirs = things_of(other, sink, "theirs")
    before = other.get(""), other.get("/endpoint"), other.get("/msg")
    token = app.account.post(f"/auth/app-portal-access/{app.id}")["token"]
    tried = 0
    for caller in (stack.api_with("customer", app.uid), Api(stack.url, token), stack.api):
        for method, rule in rules:
            named = re.findall(r"<(\w+)>", rule)
            # An admin may name any application, but under it only what is its own.
            foreign = [each for each in named if caller is not stack.api or each not in ("app", "task_id")]
            for names in theirs if foreign else ():
                alone = (ours | {each: names[each]} for each in foreign)
                for path in {
                    path_for(rule, each) for each in [*alone, ours | {each: names[each] for each in foreign}]
                }:
                    problem = caller.call(method, path, body_for(method, rule, sink), expect=404)
                    assert problem["code"] == "not_found"
                    tried += 1
    assert len(rules) > 40
    assert tried > 400
    assert (other.get(""), other.get("/endpoint"), other.get("/msg")) == before


def test_a_customers_key_lists_only_its_own(stack, app, sink):
    things_of(App(stack), sink, "theirs")
    key = stack.api_with("customer", app.uid)
    assert [each["id"] for each in key.get("/api/v1/app")["data"]] == [app.id]
    assert key.get("/api/v1/background-task")["data"] == []
    key.get("/api/v1/operational-webhook/endpoint", expect=404)
    stack.api.get("/api/v1/app/_system", expect=404)


def test_keys_keep_their_scopes(stack, app, sink):
    message, path = {"eventType": "a", "payload": {}}, f"/api/v1/app/{app.uid}"
    emitting, theirs = stack.api_with("emit"), stack.api_with("customer", app.uid)
    emitting.post(f"{path}/msg", message, expect=202)
    theirs.post(f"{path}/endpoint", {"url": sink.hook().url}, expect=201)
    for key, method, rest, body in [
        (emitting, "GET", path, None),
        (emitting, "GET", f"{path}/msg", None),
        (emitting, "POST", "/api/v1/app", {"name": "a"}),
        (emitting, "POST", f"/api/v1/auth/app-portal-access/{app.uid}", {}),
        (theirs, "POST", f"{path}/msg", message),
        (theirs, "PATCH", path, {"throttleRate": 1}),
        (theirs, "DELETE", path, None),
        (theirs, "POST", "/api/v1/event-type", {"name": "a", "description": ""}),
        (theirs, "POST", f"/api/v1/auth/app-portal-access/{app.uid}", {}),
    ]:
        assert key.call(method, rest, body, expect=403)["code"] == "insufficient access"
    assert Api(stack.url, "wrong").get(path, expect=401)["code"] == "authentication_failed"


def test_a_portals_token_has_its_links_rights_and_ends_with_it(stack, app, sink):
    def token(**options):
        return Api(app.url, app.account.post(f"/auth/app-portal-access/{app.uid}", options)["token"])

    app.endpoint(sink.hook(), uid="main", headers={"X-Team": "billing"})
    viewer, first, second = token(capabilities=["ViewBase"]), token(sessionId="a"), token(sessionId="b")
    viewer.get("/endpoint/main/secret", expect=403)
    viewer.delete("/endpoint/main", expect=403)
    assert viewer.get("/endpoint/main/headers") == {"headers": {}, "sensitive": ["X-Team"]}
    app.account.post(f"/auth/app/{app.uid}/expire-all", {"sessionIds": ["a"]})
    first.get("/endpoint", expect=401)
    second.get("/endpoint/main/secret")
    Api(app.account.url, second.key).post("/auth/logout", expect=204)
    second.get("/endpoint", expect=401)
    viewer.get("/endpoint")
