"""API keys and their scopes."""

import json

from dispatcher.contract.administration import NewKey
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.accounts import keys
from tests.pages.visitors import staff_visitor
from tests.support.api import Api


def test_a_missing_or_unknown_key_gets_401(stack):
    for header in (None, "Bearer", "Bearer nonsense", "Bearer \xe9", f"Basic {stack.api.key}"):
        response = stack.api.request("GET", "/v1/events", headers={"Authorization": header})
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in ("/healthz", "/readyz"):
        Api(stack.url, "").get(path, expect=200)
    Api(stack.url, "").get("/metrics", expect=401)


def test_an_emit_key_can_only_emit(stack, customer):
    emitter = stack.api_with("emit")
    event = emitter.post("/v1/events", customer.event(), expect=202)
    for path in ("/v1/events", f"/v1/events/{event['id']}", "/v1/endpoints", "/v1/audit-log", "/metrics"):
        emitter.get(path, expect=403)
    emitter.post("/v1/endpoints", {"customer": customer.id, "url": "https://a.loopback.test/"}, expect=403)


def test_a_customer_key_sees_and_manages_one_customer(stack, customer, sink):
    other, theirs = stack.customer(), stack.api_with("customer", customer.id)
    endpoint = theirs.post("/v1/endpoints", {"customer": customer.id, "url": sink.hook().url}, expect=201)
    foreign_endpoint = other.endpoint(sink.hook())
    event, foreign = customer.emit(), other.emit()
    assert [each["id"] for each in theirs.every("/v1/events")] == [event["id"]]
    assert [each["id"] for each in theirs.every("/v1/endpoints")] == [endpoint["id"]]
    assert [each["id"] for each in theirs.every("/v1/customers")] == [customer.id]
    assert theirs.every("/v1/deliveries", event=foreign["id"]) == []
    assert [each["event"] for each in theirs.every("/v1/deliveries", endpoint=endpoint["id"])] == [
        event["id"]
    ]
    assert theirs.every("/v1/deliveries", endpoint=foreign_endpoint["id"]) == []
    assert customer.deliveries(endpoint=foreign_endpoint["id"]) == []
    theirs.get(f"/v1/events/{foreign['id']}", expect=404)
    theirs.post("/v1/endpoints", {"customer": other.id, "url": sink.hook().url}, expect=404)
    theirs.post("/v1/events", customer.event(), expect=403)
    theirs.delete(f"/v1/customers/{customer.id}", expect=403)
    theirs.get("/v1/audit-log", expect=403)


def test_a_key_made_on_the_command_line_works_until_it_is_revoked(stack, customer):
    token = stack.cli("keys", "create", customer.id, "--customer", customer.id).stdout.strip()
    Api(stack.url, token).get("/v1/events", expect=200)
    listing = stack.cli("keys", "list", "--json").stdout
    [key] = [each for each in map(json.loads, listing.splitlines()) if each["name"] == customer.id]
    assert key["scope"] == "customer"
    assert token not in listing
    assert stack.cli("keys", "revoke", key["id"]).returncode == 0
    Api(stack.url, token).get("/v1/events", expect=401)


def test_impossible_ids_and_paths_get_problems(api):
    for path in (
        "/v1/events/%00",
        "/v1/customers/a%00",
        "/v1/deliveries/%FF",
        "/v1/endpoints/" + "a" * 999,
        "/v1/x",
    ):
        assert api.get(path, expect=404)["code"] == "not_found"
    api.call("PUT", "/v1/customers/a b", {"name": "x"}, expect=422)
    assert "POST" in api.request("PUT", "/v1/events").headers["Allow"]


def test_the_audit_log_says_which_key_was_made_and_revoked(stack, customer):
    admin = staff_visitor(stack, "admin")
    ways = {
        "api": lambda key_id: stack.api.delete(f"/v1/keys/{key_id}"),
        "page": lambda key_id: admin.post(f"keys/{key_id}/revoke"),
        "command": lambda key_id: stack.cli("keys", "revoke", key_id, check=True),
    }
    for name, revoke in ways.items():
        key, token = keys.create(stack.services, SYSTEM, NewKey(name=name, customer=customer.id))
        revoke(key.id)
        entries = stack.api.every("/v1/audit-log", target=key.id)
        which = {"name": name, "hint": key.hint, "scope": "customer", "customer": customer.id}
        assert [(each["action"], which.items() <= (each["after"] or {}).items()) for each in entries] == [
            ("key.revoked", True),
            ("key.created", True),
        ]
        assert token[8:] not in str(entries)
