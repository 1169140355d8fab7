"""What is made through the API, how it arrives and shows, and what is refused."""

import base64
import uuid

import pytest
from svix.webhooks import Webhook

from tests.integration import ONE_DATABASE
from tests.pages.visitors import Visitor, staff_visitor, words
from tests.svix.conftest import at_once


def test_a_delivery_is_the_bare_payload_with_svix_headers_and_a_4xx_is_retried(app, sink):
    hook, long_key = sink.hook(400, 200), base64.b64encode(bytes(range(75))).decode()
    app.endpoint(hook, secret=long_key)
    message = app.post("/msg", data=b'{"eventType":"a","payload":{"n": 1.10}}')
    request = hook.wait(2)[1]
    theirs = {name: value for name, value in request.headers.items() if name.startswith("svix-")}
    assert (request.body, theirs["svix-id"]) == (b'{"n": 1.10}', message["id"])
    Webhook(f"whsec_{long_key}").verify(request.body, theirs)


@pytest.mark.parametrize(
    ("text", "headers", "content_type"),
    [
        (' {"a": 1.0}\n', None, "application/json"),
        ("<a>é</a>", {"content-type": "text/xml"}, "text/xml"),
        ("[1]", {"content-type": "application/x-ndjson"}, "application/x-ndjson"),
        ("not JSON", None, "application/json"),
    ],
)
def test_a_raw_payload_arrives_as_it_was_given_and_the_log_shows_it(
    app, api, sink, text, headers, content_type
):
    app.endpoint(hook := sink.hook())
    enveloped = sink.hook()
    app.native.endpoint(enveloped)
    message = app.send(payload={}, transformationsParams={"rawPayload": text, "headers": headers})
    [request] = hook.wait()
    assert (request.body.decode(), request.headers["content-type"]) == (text, content_type)
    assert enveloped.wait()[0].json["data"] in (text, {"a": 1})
    app.once_listed(f"/attempt/msg/{message['id']}", 2)
    assert (
        api.request("GET", f"/v1/attempts/{request.headers['webhook-attempt-id']}/body").content
        == request.body
    )
    assert isinstance(app.get(f"/msg/{message['id']}")["payload"], dict)


def test_no_name_comes_to_mean_two_customers(app, account, api):
    app.patch("", {"uid": f"{app.uid}-new"})
    app.get("", expect=404)
    problem = api.post("/v1/events", {"customer": f"{app.uid}-new", "type": "a", "data": 1}, expect=422)
    assert f"the customer `{app.uid}`" in problem["detail"]
    account.post("/app?get_if_exists=true", {"name": "Second", "uid": app.uid}, expect=409)
    assert account.patch(f"/app/{app.id}", {"uid": app.uid})["uid"] == app.uid


def test_a_refused_message_makes_no_application(account):
    uid = uuid.uuid4().hex
    account.post(
        f"/app/{uid}/msg",
        {"eventType": "a", "payload": 5, "application": {"name": "A", "uid": uid}},
        expect=422,
    )
    account.get(f"/app/{uid}", expect=404)
    account.post(f"/auth/app-portal-access/{uid}", {"capabilities": []}, expect=422)


def test_headers_are_patched_side_by_side_and_only_ordinary_ones_are_read_back(app, sink):
    endpoint = app.endpoint(
        hook := sink.hook(), uid="main", headers={"Authorization": "Bearer kept", "X-Old": "old"}
    )
    at_once(
        5,
        lambda n: app.patch(
            "/endpoint/main/headers", {"headers": {f"X-{n}": "new"}, "deleteHeaders": ["x-old"]}
        ),
    )
    app.native.change(
        endpoint, headers=app.native.reread(endpoint)["headers"] | {"X-0": "typed in the portal"}
    )
    found = app.get("/endpoint/main/headers")
    assert (found["headers"], sorted(found["sensitive"])) == (
        {f"X-{n}": "new" for n in range(1, 5)},
        ["Authorization", "X-0"],
    )
    app.send()
    assert hook.wait()[0].headers["authorization"] == "Bearer kept"


def test_a_change_keeps_what_only_our_own_api_knows(app, sink):
    hook = sink.hook()
    endpoint = app.native.endpoint(hook, status="paused", ordered=True, uid="main")
    app.call("PUT", "/endpoint/main", {"url": hook.url, "description": "New"}, expect=200)
    wanted = {
        "status": "paused",
        "ordered": True,
        "body_format": "envelope",
        "description": "New",
        "uid": "main",
    }
    assert app.native.reread(endpoint).items() >= wanted.items()


def test_either_api_the_pages_and_the_search_show_what_the_other_made(stack, app, api, customer, sink):
    app.patch("", {"metadata": {"plan": "gold"}})
    endpoint = app.endpoint(
        sink.hook(), uid=f"{app.uid}-main", channels=["eu"], metadata={"team": "<billing>"}
    )
    message = app.send(eventId=f"{app.uid}.1", channels=["us"], tags=["order-7"])
    for name in (app.uid, app.id):
        assert api.get(f"/v1/customers/{name}")["metadata"] == {"plan": "gold"}
        [ours] = api.every("/v1/endpoints", customer=name)
        assert ours.items() >= {"id": endpoint["id"], "channels": ["eu"], "header_prefix": "svix"}.items()
        event = api.post("/v1/events", {"customer": name, "type": "a", "data": [1], "channels": ["eu"]})
        assert app.get(f"/msg/{event['id']}")["payload"] == {"data": [1]}
    assert [each["code"] for each in app.native.verdicts(message)] == ["other_channel"]

    portal, staff = Visitor(stack), staff_visitor(stack)
    portal.open(app.account.post(f"/auth/app-portal-access/{app.id}")["url"])
    assert "team <billing>" in words(portal.get("search", q=endpoint["uid"]))
    assert "none of the endpoint's channels" in words(portal.get("search", q=message["eventId"]))
    assert message["eventId"] in words(staff.get("search", q=f"svix-id: {message['id']}"))
    assert "plan gold" in words(staff.get("search", q=app.id))

    native = customer.endpoint(sink.hook(), uid="main")
    assert app.account.get(f"/app/{customer.id}/endpoint/main")["id"] == native["id"]
    app.account.post("/app", {"name": "Again", "uid": customer.id}, expect=409)


@ONE_DATABASE
@pytest.mark.parametrize(
    ("method", "path", "body", "place"),
    [
        ("POST", "/msg", {"eventType": "a", "payload": []}, ["body", "payload"]),
        ("POST", "/msg", {"eventType": "a", "payload": {}, "eventId": "a b"}, ["body", "eventId"]),
        (
            "POST",
            "/msg",
            {"eventType": "a", "payload": {}, "deliverAt": "2999-01-01T00:00:00Z"},
            ["body", "deliverAt"],
        ),
        (
            "POST",
            "/msg",
            {"eventType": "a", "payload": {}, "transformationsParams": {"headers": {"content-type": 1}}},
            ["body", "transformationsParams", "headers", "content-type"],
        ),
        (
            "POST",
            "/endpoint",
            {"url": "http://127.0.0.1/", "rateLimit": 1, "throttleRate": 2},
            ["body", "throttleRate"],
        ),
        ("POST", "/endpoint", {"url": "http://127.0.0.1/", "secret": "whsk_" + "A" * 44}, ["body", "secret"]),
        ("POST", "/endpoint", {"url": "http://127.0.0.1/", "headers": {"Svix-Id": "1"}}, ["body", "headers"]),
        ("PATCH", "", {"metadata": {"a": "x" * 5000}}, ["body", "metadata"]),
        ("GET", "/msg?iterator=msg_1", None, ["query", "iterator"]),
        ("GET", "/msg?after=9999-12-31T23:59:59.999999-14:00", None, ["query", "after"]),
        ("GET", "/msg?colour=red", None, ["query", "colour"]),
    ],
)
def test_a_faulty_or_unsupported_field_is_named(app, method, path, body, place):
    [error] = app.call(method, path, body, expect=422)["detail"]
    assert (error["loc"], error["msg"].partition(":")[0]) == (place, ".".join(place[1:]))


@ONE_DATABASE
def test_other_routes_say_that_they_are_not_supported(app):
    for method, path in [
        ("POST", "/msg/precheck/active"),
        ("POST", "/msg/expunge-all-contents"),
        ("PUT", "/msg"),
    ]:
        assert "is not supported" in app.call(method, path, expect=400)["detail"]
    app.account.get("/app/", expect=200)
