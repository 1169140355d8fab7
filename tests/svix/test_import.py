import signal
import threading
import time

import pytest
import trustme
from svix.webhooks import Webhook

from tests.integration import ONE_DATABASE
from tests.support.processes import DISPATCHER, run_cli
from tests.support.sink import Answer
from tests.svix.live_account import run, secret


@pytest.mark.slow
def test_an_account_is_copied_with_its_ids_and_a_second_run_brings_its_changes(target, live, sink):
    hook, operational = sink.hook(), sink.hook()
    live.lists["/event-type"] += [
        {
            "name": "invoice.paid",
            "description": "Paid",
            "schemas": {"1": {"required": ["total"]}},
            "featureFlags": [],
        },
        {"name": "gone", "description": "", "archived": True},
        {"name": "x" * 200, "description": ""},
    ]
    app, nameless = live.app(uid="acme", metadata={"plan": "pro"}, rateLimit=100), live.app()
    settings = {
        "uid": "main",
        "filterTypes": ["invoice.paid"],
        "channels": ["eu"],
        "rateLimit": 50,
        "metadata": {"a": "b"},
    }
    main = live.endpoint(app, hook.url, {"X-Team": "billing"}, ["Authorization"], **settings)
    doomed, deleted_here = (live.endpoint(app, hook.url, disabled=True) for _ in range(2))
    private, transformed = live.endpoint(nameless, "https://10.0.0.1/"), live.endpoint(nameless, hook.url)
    live.documents[f"/app/{nameless['id']}/endpoint/{transformed['id']}/transformation"] = {
        "enabled": True,
        "code": "function handler(w) { return w }",
    }
    live.endpoint(None, operational.url, filterTypes=["endpoint.created", "endpoint.deleted"])
    target.api.call("PUT", "/v1/customers/acme", {})

    planned = run(target, live, "--dry-run")
    assert (
        target.api.every("/v1/endpoints"),
        target.api.every("/v1/event-types"),
        target.api.every("/v1/audit-log"),
    ) == ([], [], [])
    summary, count, *gaps = run(target, live).splitlines()
    assert planned.splitlines() == [summary.replace("Copied", "Would copy"), count, *gaps]
    assert summary == "Copied 2 event types, 2 applications, 5 endpoints."
    wanted = [
        ("xxx", "name:"),
        (main["id"], "Authorization"),
        (private["id"], "private"),
        (transformed["id"], "paused"),
    ]
    assert [all(word in gap for word in words) for gap, words in zip(gaps, wanted, strict=True)] == [True] * 4
    assert (
        target.svix.get(f"/app/{app['id']}").items()
        >= {name: app[name] for name in app.keys() - {"createdAt"}}.items()
    )
    assert target.svix.get("/app/acme/endpoint/main").items() >= {"id": main["id"], **settings}.items()
    assert target.api.get(f"/v1/endpoints/{transformed['id']}")["status"] == "paused"
    assert target.svix.get("/event-type/gone")["archived"]

    entries = target.api.every("/v1/audit-log")
    assert run(target, live).splitlines() == [summary, count, *gaps]
    assert target.api.every("/v1/audit-log") == entries

    target.svix.patch("/app/acme/endpoint/main/headers", {"headers": {"Authorization": "Bearer typed"}})
    target.api.patch(f"/v1/endpoints/{main['id']}", {"status": "active"})
    target.api.delete(f"/v1/endpoints/{deleted_here['id']}")
    live.lists[f"/app/{app['id']}/endpoint"].remove(doomed)
    live.documents[f"/app/{app['id']}/endpoint/{main['id']}/secret"] = {"key": secret("rotated")}
    main["url"] += "?moved"
    report = run(target, live)
    assert (
        "Authorization" in report,
        "Svix no longer has it" in report,
        "It was deleted here" in report,
    ) == (False, True, True)
    target.add_workers()
    target.svix.post(
        f"/app/{app['id']}/msg", {"eventType": "invoice.paid", "payload": {}, "channels": ["eu"]}
    )
    [request] = hook.wait()
    assert (
        request.target.endswith("?moved"),
        request.headers["authorization"],
        request.headers["x-team"],
    ) == (True, "Bearer typed", "billing")
    for seed in (main["id"], "rotated"):
        Webhook(secret(seed)).verify(request.body, request.headers)
    assert [each.json["type"] for each in operational.wait()] == ["endpoint.deleted"]


@pytest.mark.slow
def test_a_later_run_lists_new_problems(target, live, sink):
    old, other, hook = live.app(uid="acme"), live.app(uid="other"), sink.hook()
    stale, guarded = live.endpoint(old, hook.url), live.endpoint(other, hook.url)
    twin = target.api.post("/v1/endpoints", {"customer": "other", "url": hook.url})
    assert f"{twin['id']} here has the same URL" in run(target, live)
    path = f"/v1/endpoints/{guarded['id']}"
    assert target.api.get(path)["status"] == "paused"
    target.api.patch(path, {"status": "active"})
    live.app(uid="acme")
    live.lists["/app"].remove(old)
    live.documents[f"/app/{other['id']}/endpoint/{guarded['id']}/mtls-config"] = {"enabled": True}
    live.before = lambda path: (403, {}) if path.endswith(("/ca", "webhook/endpoint")) else None
    for report in (run(target, live, "--dry-run"), run(target, live)):
        for words in (
            "already names the customer `acme`",
            "Delete it here",
            "client certificate",
            "/ca (403)",
            "None was copied",
        ):
            assert words in report
    assert [target.api.get(f"/v1/endpoints/{each['id']}")["status"] for each in (stale, guarded)] == [
        "disabled",
        "paused",
    ]


@ONE_DATABASE
@pytest.mark.slow
def test_transformations_authorities_and_oauth_are_copied_as_far_as_svix_shows_them(stack, live, sink):
    app, hook = live.app(), sink.hook()
    issuer, ca = sink.hook(Answer(200, b'{"access_token": "issued"}')), trustme.CA().cert_pem.bytes().decode()
    made = live.endpoint(app, hook.url)
    oauth = {
        "grantType": "clientCredentials",
        "authMethod": "clientSecretPost",
        "clientId": "a",
        "tokenUrl": issuer.url,
    }
    for route, document in {
        "transformation": {
            "enabled": True,
            "code": "function handler(w) { w.payload = 1; return w }",
            "variables": {},
        },
        "oauth-config": {"enabled": True, "config": oauth},
        "ca": {"cert": ca},
    }.items():
        live.documents[f"/app/{app['id']}/endpoint/{made['id']}/{route}"] = document
    assert "Svix hides its OAuth secrets" in run(stack, live)
    copied = stack.api.get(path := f"/v1/endpoints/{made['id']}")
    assert (copied["status"], copied["tls"]["ca"], copied["oauth2"]["client_secret"]) == ("paused", ca, None)
    stack.api.patch(path, {"oauth2": copied["oauth2"] | {"client_secret": "typed"}, "status": "active"})
    assert "Nothing is left over" in run(stack, live)
    stack.api.post(f"/api/v1/app/{app['id']}/msg", {"eventType": "a", "payload": {}})
    [request] = hook.wait()
    assert (request.body, request.headers["authorization"]) == (b"1", "Bearer issued")


@pytest.mark.slow
def test_it_waits_when_told_to_and_goes_on_after_being_killed(target, live, sink):
    made = [
        live.endpoint(app, sink.hook().url)["id"] for app in [live.app() for _ in range(5)] for _ in range(3)
    ]
    reached, killed, asked = threading.Event(), threading.Event(), []

    def stall(path):
        if path.endswith(f"{made[7]}/secret"):
            reached.set()
            killed.wait(60)

    live.before = stall
    first = target.spawn(
        "import", [*DISPATCHER, "import", "svix", "--url", live.url], SVIX_AUTH_TOKEN=live.token
    )
    assert reached.wait(60)
    first.send(signal.SIGKILL)
    killed.set()
    assert 0 < len(target.api.every("/v1/endpoints")) < 15

    def throttle(path):
        if path == "/event-type":
            asked.append(time.monotonic())
            return {1: (429, {"Retry-After": "1"}), 2: (503, {})}.get(len(asked))
        return None

    live.before = throttle
    assert "5 applications, 15 endpoints" in run(target, live)
    assert asked[1] - asked[0] >= 1
    assert sorted(each["id"] for each in target.api.every("/v1/endpoints")) == made
    assert len(target.api.every("/v1/customers")) == 5


@ONE_DATABASE
@pytest.mark.parametrize(
    ("token", "path", "words"),
    [("", "", "SVIX_AUTH_TOKEN: must"), ("wrong", "", "was refused"), (None, "/docs", "Check --url")],
)
def test_a_wrong_token_or_url_is_one_line(stack, live, token, path, words):
    token = live.token if token is None else token
    ran = run_cli("import", "svix", "--url", live.url + path, env=stack.env | {"SVIX_AUTH_TOKEN": token})
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, words in line) == (1, True)
