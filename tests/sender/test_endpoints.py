"""Registering and changing endpoints, and keeping their secrets."""

import base64
import random
from functools import partial

import pytest
from sqlalchemy import select

from dispatcher.common.errors import Invalid
from dispatcher.contract import urls
from dispatcher.contract.inputs import EndpointChange
from dispatcher.db.tables import metadata
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.operations.endpoints.endpoints import update
from dispatcher.operations.reports import search
from tests.support.waiting import wait_for

URL = "https://app.loopback.test/hook"


def everything_stored(stack):
    with stack.services.database.read() as connection:
        return repr([connection.execute(select(table)).all() for table in metadata.sorted_tables])


@pytest.mark.slow
def test_no_secret_or_payload_is_stored_logged_or_shown_in_the_clear(start_stack, sink):
    stack = start_stack()
    api, hook = stack.api_with("admin"), sink.hook(500, 200)
    customer = stack.customer()
    customer.api = api
    legacy = {"style": "github", "header": "X-Old", "secret": "legacy-secret"}
    url = hook.url.replace("//", "//ann:url-password@")
    endpoint = customer.endpoint(url, headers={"X-Key": "header-value"}, legacy_signature=legacy)
    delivery = customer.delivery(customer.emit(data="private-payload"), status="succeeded")
    wait_for(lambda: len(stack.logged("attempt")) == 2)

    logs = stack.web.output + stack.workers[0].output
    shown = repr([customer.reread(endpoint), api.get("/v1/endpoints"), api.get("/v1/audit-log"), delivery])
    elsewhere = everything_stored(stack) + shown + logs
    basic = hook.requests[0].headers["authorization"].split()[1]
    for secret in (
        endpoint["secret"][6:],
        "url-password",
        basic,
        "header-value",
        "legacy-secret",
        api.key[8:],
    ):
        assert secret not in elsewhere
    assert "private-payload" not in logs + repr(list(stack.redis.client.scan_iter()))


def test_an_endpoint_read_back_and_saved_keeps_its_hidden_values(customer, sink):
    hook = sink.hook()
    endpoint = customer.endpoint(hook.url.replace("//", "//ann:pw@"), headers={"X-Key": "k", "X-Gone": "g"})
    customer.change(endpoint, url=endpoint["url"] + "?v=2", headers={"X-Key": "***", "X-More": "m"})
    customer.emit()
    [request] = hook.wait()
    assert request.headers["authorization"] == "Basic " + base64.b64encode(b"ann:pw").decode()
    assert {name: request.headers.get(name) for name in ("x-key", "x-more", "x-gone")} == {
        "x-key": "k",
        "x-more": "m",
        "x-gone": None,
    }
    moved = {"url": "https://ann:***@other.loopback.test/"}
    assert (
        "Type the password again"
        in customer.api.patch(f"/v1/endpoints/{endpoint['id']}", moved, expect=422)["detail"]
    )


def test_support_cannot_send_hidden_header_values_to_another_server(stack, customer):
    endpoint = customer.endpoint(URL, headers={"X-Key": "k"})
    change = partial(update, stack.services, Actor("sam", "support"), endpoint["id"])
    assert change(EndpointChange(url=f"{URL}/v2")).headers == {"X-Key": "***"}
    for kept in ({}, {"headers": {"X-Key": "***"}}):
        with pytest.raises(Invalid, match="typed again"):
            change(EndpointChange(url="https://127.0.0.1/", **kept))
    assert change(EndpointChange(url="https://127.0.0.1/", headers=None)).headers == {}


BAD_FIELDS = [
    ({"url": "example.com/hook"}, "url"),
    ({"url": "ftp://app.loopback.test/"}, "url"),
    ({"url": "https://app.loopback.test:99999/"}, "url"),
    ({"url": "https://app.loopback.test/a\r\nX: y"}, "url"),
    ({"url": "https://a b.test/"}, "url"),
    ({"url": "https://[::1/"}, "url"),
    ({"headers": {"Webhook-Signature": "x"}}, "headers"),
    ({"headers": {"content-LENGTH": "1"}}, "headers"),
    ({"headers": {"Transfer-Encoding": "chunked"}}, "headers"),
    ({"headers": {"X-A": "@@@SKIP_HEADER@@@"}}, "headers.X-A"),
    ({"headers": {"Host": "x"}}, "headers"),
    ({"headers": {"X: y": "z"}}, "headers"),
    ({"headers": {"X-A": "1\r\nX-B: 2"}}, "headers.X-A"),
    ({"headers": {"X-A": "1", "x-a": "2"}}, "headers"),
    ({"headers": {"Authorization": "x"}, "url": "https://a:b@app.loopback.test/"}, "headers"),
    ({"secret": "whsec_c2hvcnQ="}, "secret"),
    ({"secret": "a" * 40}, "secret"),
    ({"event_types": ["*.paid"]}, "event_types[0]"),
    ({"description": "\0"}, "description"),
    ({"rate_limit": 0}, "rate_limit"),
    ({"max_concurrency": 0}, "max_concurrency"),
    ({"status": "deleted"}, "status"),
]


def test_bad_fields_are_named_and_nothing_is_stored(api, customer):
    for fields, name in BAD_FIELDS:
        problem = api.post("/v1/endpoints", {"customer": customer.id, "url": URL, **fields}, expect=422)
        assert problem["field"] == name, problem
    api.get(f"/v1/customers/{customer.id}", expect=404)


@pytest.mark.parametrize("size", [24, 25, 64])
def test_an_imported_secret_may_be_pasted_without_its_padding(customer, size):
    secret = "whsec_" + base64.b64encode(bytes(range(size))).decode()
    assert customer.endpoint(f" {URL} ", secret=secret.rstrip("=") + " ")["secret"] == secret


def test_creation_honours_an_idempotency_key(api, customer):
    def create(expect, url=URL):
        body = {"customer": customer.id, "url": url}
        return api.post("/v1/endpoints", body, headers={"Idempotency-Key": "k"}, expect=expect)

    assert create(201) == create(200)
    assert create(409, f"{URL}2")["code"] == "idempotency_conflict"


@pytest.mark.slow
def test_a_customer_has_at_most_100_endpoints(api, customer):
    endpoints = [customer.endpoint(URL) for _ in range(100)]
    assert (
        api.post("/v1/endpoints", {"customer": customer.id, "url": URL}, expect=409)["code"]
        == "too_many_endpoints"
    )
    api.delete(f"/v1/endpoints/{endpoints[0]['id']}", expect=204)
    api.get(f"/v1/endpoints/{endpoints[0]['id']}", expect=404)
    customer.endpoint(URL)
    assert len(api.every("/v1/endpoints", customer=customer.id, limit=30)) == 100


def test_stats_count_outcomes_latency_and_backlog(api, customer, sink):
    endpoint = customer.endpoint(sink.hook(400, 200, 200))
    customer.emit_many(3)
    customer.settle()
    customer.change(endpoint, status="paused")
    customer.emit_many(300)
    path = f"/v1/endpoints/{endpoint['id']}/stats"
    wait_for(
        lambda: (
            sum(point["succeeded"] + point["failed"] for point in api.get(path)["attempts"]["points"]) == 3
        )
    )
    stats = api.get(path, period="hour")
    assert (stats["backlog"]["count"], stats["failed"], stats["skipped"]) == (300, 1, 0)
    assert (
        stats["attempts"]["succeeded"],
        stats["attempts"]["failed"],
        len(stats["attempts"]["points"]),
    ) == (2, 1, 60)
    assert stats["p95_duration_ms"] == max(each["last_duration_ms"] or 0 for each in customer.deliveries())


def test_the_audit_log_says_who_changed_what(api, customer):
    endpoint = customer.endpoint(URL, headers={"X-Key": "old"})
    customer.change(endpoint, rate_limit=5, headers={"X-Key": "new"}, description="")
    api.get(f"/v1/endpoints/{endpoint['id']}/secret")
    api.post(f"/v1/endpoints/{endpoint['id']}/rotate-secret")
    entries = api.get("/v1/audit-log", customer=customer.id)["data"]
    assert [each["action"] for each in entries] == [
        "secret.rotated",
        "secret.revealed",
        "endpoint.updated",
        "endpoint.created",
    ]
    assert entries[2]["actor"] == "key:DISPATCHER_API_KEY"
    assert entries[2]["before"] == {"rate_limit": None, "headers": {"X-Key": "***"}}
    assert entries[2]["after"] == {"rate_limit": 5, "headers": {"X-Key": "***"}}


@pytest.mark.slow
def test_deleting_a_customer_erases_everything_of_theirs(start_stack, sink):
    stack = start_stack()
    customer, bystander, hook = stack.customer(), stack.customer(), sink.hook(400)
    assert stack.api.call("PUT", f"/v1/customers/{customer.id}", {"name": "Acme Ltd"})["name"] == "Acme Ltd"
    their_key = stack.api_with("customer", customer.id)
    customer.endpoint(hook)
    events = customer.emit_many(250, references=["order-1"])
    kept = bystander.emit()
    customer.settle()
    stack.api.delete(f"/v1/customers/{customer.id}", expect=204)

    their_key.get("/v1/events", expect=401)
    stored = everything_stored(stack)
    kept_for_good = stack.api.every("/v1/audit-log", customer=customer.id)
    assert stored.count(customer.id) == str(kept_for_good).count(customer.id)
    assert not any(each in stored for each in (hook.url, "Acme Ltd", "order-1", events[0]["id"]))
    assert kept["id"] in stored


def test_a_long_url_in_any_script_is_stored_and_found(stack, customer, sink):
    chance = random.Random(1)
    url = f"{sink.hook().url}/{''.join(chr(chance.randrange(0x4E00, 0x9FFF)) for _ in range(1200))}"
    endpoint = customer.endpoint(url)
    assert [each.id for each in search.search(stack.services, SYSTEM, url).endpoints] == [endpoint["id"]]
    assert search.search(stack.services, SYSTEM, f"{url[:900]}x").endpoints == []


def test_a_password_that_would_end_the_host_early_is_refused_and_not_quoted(api, customer):
    for userinfo in (
        "me:2024#cone",
        "me:2024/cone",
        "me:20?cone",
        "me:x@y#cone",
        "a.b:pw/cone",
        "a.b:2024/cone",
        "me:p@ss.x/cone",
        "token#cone",
    ):
        body = {"customer": customer.id, "url": f"https://{userinfo}@app.loopback.test/in"}
        detail = api.post("/v1/endpoints", body, expect=422)["detail"]
        assert "%23" in detail
        assert "cone" not in detail
    for url in ("http://127.0.0.1:9/@team?to=a@b.example", "http://me:2024%23cone@127.0.0.1:9/in#part"):
        assert "cone" not in customer.endpoint(url, status="paused")["url"]
    for url in (
        "http://receiver:8080/in?email=a@b.example",
        "http://[::1]/in/@team",
        "http://n8n:5678/@team",
    ):
        urls.check_password(url)


def test_putting_a_customer_keeps_what_is_left_out(api, customer):
    path = f"/v1/customers/{customer.id}"
    api.call("PUT", path, {"name": "Müller GmbH"})
    assert api.call("PUT", path, {"rate_limit": 5})["name"] == "Müller GmbH"
    assert api.call("PUT", path, {"name": None})["name"] is None
