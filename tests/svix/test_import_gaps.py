"""An import lists all that it leaves, and pauses what is incomplete."""

import pytest
import trustme

from tests.integration import ONE_DATABASE
from tests.support.sink import Answer
from tests.svix.live_account import run

pytestmark = ONE_DATABASE


def test_all_that_is_not_copied_is_listed(target, live, sink):
    app = live.app(uid="acme")
    made = live.endpoint(app, sink.hook().url)
    kinds = ["fifoEndpoint", "pollingEndpoint", "sqs", "snowflake"]
    live.lists |= {
        "/event-type": [{"name": "paid", "description": ""}],
        f"/app/{app['id']}/destination": [{"id": f"sink_{kind}", "type": kind} for kind in kinds],
        f"/app/{app['id']}/integration": [{"id": "integ_1", "name": "Zapier"}],
        "/connector": [{"id": "trtmpl_1", "name": "Чат"}],
        "/stream": [{"id": "strm_1"}],
        "/stream/event-type": [{"name": "logged"}],
        "/ingest/api/v1/source": [{"id": "src_1", "uid": "stripe"}],
    }
    live.documents["/event-type/paid/retry-schedule"] = {"retrySchedule": [5]}
    live.documents["/management/environment-settings"] = {
        "wipeSuccessfulPayload": True,
        "disableEndpointOnFailure": False,
        "enforceHttps": True,
        "readOnly": False,
    }
    live.show(app, made, "auto-config", {"tokenCensored": "***"})
    live.show(app, made, "transformation", {"code": "function handler(w) { return w }", "enabled": False})
    _, count, *gaps = run(target, live).splitlines()
    wanted = [
        "event type paid: Its own retry schedule",
        f"endpoint {made['id']} of acme: Its auto-config token",
        f"endpoint {made['id']} of acme: Its transformation was not copied",
        *(f"destination sink_{kind} of acme: This `{kind}` was not copied" for kind in kinds),
        "integration integ_1 (Zapier) of acme:",
        "connector trtmpl_1 (Чат):",
        "stream strm_1:",
        "stream event type logged:",
        "ingest source src_1 (stripe):",
        "settings of the account: These were not copied: wipeSuccessfulPayload, disableEndpointOnFailure.",
    ]
    assert count == f"{len(wanted)} things could not be copied:"
    assert [gap[2 : 2 + len(start)] for gap, start in zip(gaps, wanted, strict=True)] == wanted
    assert target.api.get(f"/v1/endpoints/{made['id']}")["status"] == "active"


def test_an_endpoint_whose_transformation_cannot_be_read_starts_paused(stack, live):
    made = live.endpoint(live.app(), "https://127.0.0.1:1/")
    live.before = lambda path: (403, {}) if path.endswith("/transformation") else None
    assert "whether it has a transformation" in run(stack, live)
    assert stack.api.get(f"/v1/endpoints/{made['id']}")["status"] == "paused"


@pytest.mark.slow
def test_a_route_that_is_refused_is_listed_and_removes_nothing(stack, live):
    apps, ca = [live.app(), live.app()], trustme.CA().cert_pem.bytes().decode()
    made = live.endpoint(apps[0], "https://127.0.0.1:1/")
    live.show(apps[0], made, "ca", {"cert": f"\n{ca}\n"})
    run(stack, live)
    statuses = {"ca": 403, "destination": 403, "environment-settings": 401}
    live.before = lambda path: (status, {}) if (status := statuses.get(path.rpartition("/")[2])) else None
    assert [line.partition(":")[0] for line in run(stack, live).splitlines()[2:]] == [
        "- route /ca",
        "- route /destination",
        "- route /management/environment-settings",
    ]
    assert stack.api.get(path := f"/v1/endpoints/{made['id']}")["tls"]["ca"] == ca
    live.before = lambda path: None
    live.show(apps[0], made, "ca", {"cert": None})
    run(stack, live)
    assert stack.api.get(path)["tls"] is None


@pytest.mark.slow
def test_without_a_hidden_header_deliveries_wait_until_someone_resumes_it(stack, live, sink):
    app, hook = live.app(), sink.hook()
    needed, needless = (
        live.endpoint(app, each.url, sensitive=["Authorization"]) for each in (hook, sink.hook())
    )
    paths = [f"/v1/endpoints/{each['id']}" for each in (needed, needless)]
    assert run(stack, live).count("header Authorization. Enter it here. It is paused") == 2
    stack.api.post(f"/api/v1/app/{app['id']}/msg", {"eventType": "a", "payload": {}})
    stack.api.patch(paths[0], {"headers": {"Authorization": "Bearer typed"}})
    stack.api.patch(paths[1], {"status": "active"})
    assert "It no longer lacks anything. It is paused" in run(stack, live)
    assert [stack.api.get(path)["status"] for path in paths] == ["paused", "active"]
    stack.api.patch(paths[0], {"status": "active"})
    assert [each.headers["authorization"] for each in hook.wait()] == ["Bearer typed"]

    live.show(app, needless, "headers", {"headers": {}, "sensitive": ["Authorization", "X-Api-Key"]})
    run(stack, live)
    assert [stack.api.get(path)["status"] for path in paths] == ["active", "paused"]


@pytest.mark.slow
def test_code_that_needs_what_only_svix_gives_it_is_copied_and_paused(stack, live, sink):
    app = live.app()
    codes = {
        f"function handler(w) {{ w.payload = w.{reading}; return w }}": variables
        for reading, variables in [
            ("env.KEY", {"KEY": "hush"}),
            ("env.KEY || 1", None),
            ("transformationsParams.short", None),
            ("payload.env", None),
        ]
    }
    paths = []
    for code, variables in codes.items():
        made = live.endpoint(app, sink.hook().url)
        live.show(app, made, "transformation", {"code": code, "enabled": True, "variables": variables})
        paths.append(f"/v1/endpoints/{made['id']}")
    report = run(stack, live)
    assert [report.count(each) for each in ("`env`", "`transformationsParams`", ": KEY.", "hush")] == [
        2,
        1,
        1,
        0,
    ]
    found = [stack.api.get(path) for path in paths]
    assert [each["status"] for each in found] == ["paused"] * 3 + ["active"]
    assert [each["transformation"]["code"] for each in found] == list(codes)

    fixed = {"code": "function handler(w) { return w }", "enabled": True}
    stack.api.patch(paths[2], {"transformation": fixed, "status": "active"})
    assert "`transformationsParams`" not in run(stack, live)
    assert stack.api.get(paths[2]).items() >= {"transformation": fixed, "status": "active"}.items()


@pytest.mark.slow
def test_oauth_settings_follow_svix_while_the_secrets_that_were_entered_still_fit(stack, live, sink):
    app, hook, issuer = live.app(), sink.hook(), sink.hook(Answer(200, b'{"access_token": "t"}'))
    made = live.endpoint(app, hook.url)
    config = {
        "grantType": "refreshToken",
        "authMethod": "clientSecretPost",
        "clientId": "first",
        "tokenUrl": issuer.url,
    }
    live.show(app, made, "oauth-config", {"enabled": True, "config": config})
    run(stack, live)
    path = f"/v1/endpoints/{made['id']}"
    stack.api.patch(path, {"oauth2": stack.api.get(path)["oauth2"] | {"client_secret": "typed"}})
    config["scopes"] = ["write"]
    assert "refresh token" in run(stack, live)
    entered = stack.api.get(path)["oauth2"] | {"refresh_token": "fresh"}
    stack.api.patch(path, {"oauth2": entered, "status": "active"})
    config["clientId"] = "second"
    assert "`oauth2` was changed here" in run(stack, live)
    stack.api.post(f"/api/v1/app/{app['id']}/msg", {"eventType": "a", "payload": {}})
    sent = set(issuer.wait()[0].body.decode().split("&"))
    assert sent >= {"client_id=first", "client_secret=typed", "refresh_token=fresh", "scope=write"}
