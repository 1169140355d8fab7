import json
from datetime import timedelta

import pytest

from dispatcher.client import Client
from dispatcher.common import clock
from dispatcher.db.tables import api_keys
from dispatcher.web.api import ROUTES
from tests.pages.visitors import failed_delivery, path_for, words
from tests.support.api import Api
from tests.support.waiting import wait_for

BODIES = {
    "recover_endpoint": {"since": "2020-01-01T00:00:00Z"},
    "put_alert_emails": {"alert_emails": []},
    "test_endpoint": {"type": "a"},
    "preview_transformation": {"code": "function handler(webhook) { return webhook }", "type": "a"},
}


@pytest.mark.parametrize("scope", ["metrics", "portal", "read"])
def test_a_narrow_key_reaches_only_its_own_routes(stack, customer, sink, scope):
    names, key = failed_delivery(customer, sink) | {"name": "narrow.key"}, stack.api_with(scope)
    bodies = BODIES | {"create_endpoint": {"customer": customer.id, "url": sink.hook().url}}
    reached = set()
    for route in ROUTES:
        body = bodies.get(route.view.__name__, {}) if route.body else None
        answer = key.request(route.method, path_for(route.path, names), body)
        assert answer.status_code not in (422, 500), (route.path, answer.text)
        reached |= {route.view.__name__} if answer.status_code != 403 else set()
    reading = {each.view.__name__ for each in ROUTES if each.method == "GET"} - {
        "get_endpoint_secret",
        "list_keys",
    }
    assert (
        reached
        == {"metrics": set(), "portal": {"create_portal_link", "delete_portal_links"}, "read": reading}[scope]
    )

    for allowed, method, path in [
        ("metrics", "GET", "/metrics"),
        ("portal", "POST", f"/api/v1/auth/app-portal-access/{customer.id}"),
        ("portal", "POST", f"/api/v1/auth/app/{customer.id}/expire-all"),
        ("read", "GET", f"/api/v1/app/{customer.id}/msg"),
        (None, "GET", f"/api/v1/app/{customer.id}/endpoint/{names['endpoint_id']}/secret"),
        (None, "DELETE", f"/api/v1/app/{customer.id}/endpoint/{names['endpoint_id']}"),
    ]:
        answer = key.request(method, path, {} if method == "POST" else None)
        assert answer.ok if scope == allowed else answer.status_code == 403, path


def test_the_client_makes_lists_and_revokes_a_key_whose_last_use_shows(stack, staff_as, customer):
    with Client(stack.url, stack.api.key) as client:
        made = client.create_key(
            name=customer.id, scope="read", expires_at=clock.now() + timedelta(days=3, hours=1)
        )

        def listed():
            return next(each for each in client.list_keys() if each.id == made.id)

        assert (listed().last_used_at, listed().expires_at) == (None, made.expires_at)
        Api(stack.url, made.key).get("/v1/customers")
        assert wait_for(lambda: listed().last_used_at) > made.created_at
        row = words(staff_as("admin").get("keys")).partition(customer.id)[2].partition("Revoke")[0]
        assert ("Not seen" in row, "in 3 days" in row) == (False, True)
        assert made.key not in str(
            [stack.api.every("/v1/keys"), stack.api.every("/v1/audit-log", target=made.id)]
        )
        client.revoke_key(made.id)
    Api(stack.url, made.key).get("/v1/customers", expect=401)


def test_a_key_stops_when_it_expires(stack, customer):
    past = stack.api.post(
        "/v1/keys", {"name": "late", "scope": "read", "expires_at": "2020-01-01T00:00:00Z"}, expect=422
    )
    assert past["field"] == "expires_at"
    token = stack.cli("keys", "create", customer.id, "--scope", "read", "--expires-in-days", 1).stdout.strip()
    [key] = [each for each in stack.api.every("/v1/keys") if each["name"] == customer.id]
    assert key["expires_at"] > clock.rfc3339(clock.after(86000))
    Api(stack.url, token).get("/v1/customers")
    with stack.services.database.write() as connection:
        connection.execute(api_keys.update().filter_by(id=key["id"]).values(expires_at=clock.now()))
    assert "expired" in json.dumps(Api(stack.url, token).get("/v1/customers", expect=401))


@pytest.mark.parametrize(
    ("kind", "url"), [("poll", None), ("amqp", "amqp://ann:rabbit-password@127.0.0.1/shop?exchange=hooks")]
)
def test_a_reader_sees_how_to_consume_an_endpoint_but_no_password(staff_as, customer, kind, url):
    endpoint = customer.endpoint(url, kind=kind, status="paused")
    page = words(staff_as("viewer").get(f"customers/{customer.id}/endpoints/{endpoint['id']}/consume"))
    assert ("A consumer in Python" in page, "rabbit-password" in page) == (True, False)
