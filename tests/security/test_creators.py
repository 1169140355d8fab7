"""Links and tokens end with the key or the account that made them, and `_system` is for admins."""

import re
from contextlib import closing

import pytest

from dispatcher.common import clock
from dispatcher.common.settings import Settings
from dispatcher.db.tables import api_keys
from dispatcher.engine.services import Services
from dispatcher.web.app import create_app
from tests.pages.visitors import Visitor, hidden_fields, portal_link, staff_visitor, words
from tests.support.api import Api


def new_key(maker, scope, **fields):
    made = maker.post("/v1/keys", {"name": scope, "scope": scope, **fields})
    key = Api(maker.url, made["key"])
    key.id = made["id"]
    return key


def link_by(key, customer):
    return key.post(f"/v1/customers/{customer.id}/portal-links")["url"]


def poll_endpoint(customer):
    return customer.api.post("/v1/endpoints", {"customer": customer.id, "kind": "poll"})["id"]


def token_from_page(visitor, endpoint_id, base=""):
    path = f"{base}endpoints/{endpoint_id}/consume"
    return re.search(r"dpt_\w+", visitor.post(path, **hidden_fields(visitor.get(path), "token")).text)[0]


def polling(stack, endpoint_id, token):
    return Api(stack.url, token).request("POST", f"/v1/endpoints/{endpoint_id}/poll", {"wait": 0}).status_code


def revoke(stack, key):
    stack.api.delete(f"/v1/keys/{key.id}")


def expire(stack, key):
    with stack.services.database.write() as connection:
        connection.execute(api_keys.update().filter_by(id=key.id).values(expires_at=clock.now()))


@pytest.mark.parametrize("end", [revoke, expire])
def test_what_a_portal_key_opened_ends_with_it(stack, customer, end):
    key, endpoint_id = new_key(stack.api, "portal"), poll_endpoint(customer)
    link, visitor, other = link_by(key, customer), Visitor(stack), Visitor(stack)
    visitor.open(link)
    other.open(link_by(new_key(stack.api, "portal"), customer))
    svix = Api(stack.url, key.post(f"/api/v1/auth/app-portal-access/{customer.id}", {})["token"])
    token = token_from_page(visitor, endpoint_id)
    svix.get(f"/api/v1/app/{customer.id}/endpoint")
    assert polling(stack, endpoint_id, token) == 200

    end(stack, key)
    assert "This link has expired" in words(visitor.get(expect=401))
    Visitor(stack).open(link, 401)
    svix.get(f"/api/v1/app/{customer.id}/endpoint", expect=401)
    assert polling(stack, endpoint_id, token) == 401
    assert "Make a token" in words(other.get(f"endpoints/{endpoint_id}/consume"))
    assert polling(stack, endpoint_id, token_from_page(other, endpoint_id)) == 200


@pytest.mark.parametrize("end", [revoke, expire])
def test_a_poll_token_ends_with_the_key_that_asked_for_it(stack, customer, end):
    key, endpoint_id = new_key(stack.api, "customer", customer=customer.id), poll_endpoint(customer)
    token = key.post(f"/v1/endpoints/{endpoint_id}/poll-token")["token"]
    assert polling(stack, endpoint_id, token) == 200
    end(stack, key)
    assert polling(stack, endpoint_id, token) == 401


def test_a_poll_token_outlasts_its_portal_session_and_the_console_counts_it_before_revoking(stack, customer):
    key, endpoint_id, visitor = new_key(stack.api, "portal"), poll_endpoint(customer), Visitor(stack)
    visitor.open(link_by(key, customer))
    token = token_from_page(visitor, endpoint_id)
    key.delete(f"/v1/customers/{customer.id}/portal-links")
    assert polling(stack, endpoint_id, token) == 200
    rows = staff_visitor(stack, "admin").get("keys").text.split("<tr>")
    assert ["1 poll token" in each for each in rows if key.id in each] == [True]
    revoke(stack, key)
    [entry] = stack.api.every("/v1/audit-log", target=key.id, action="key.revoked")
    assert entry["after"]["poll_tokens_ended"] == 1


def test_a_link_says_that_it_ends_when_its_key_does(stack, customer):
    ends = clock.after(600).isoformat().replace("+00:00", "Z")
    key = new_key(stack.api, "portal", expires_at=ends)
    assert key.post(f"/v1/customers/{customer.id}/portal-links")["expires_at"] == ends


@pytest.mark.slow
def test_changing_the_configured_key_ends_what_it_made(stack, customer):
    link, endpoint_id = portal_link(customer).removeprefix(stack.url), poll_endpoint(customer)
    bearer = {"Authorization": "Bearer " + stack.api.post(f"/v1/endpoints/{endpoint_id}/poll-token")["token"]}
    for configured, statuses in {stack.api.key: (200, 422), "another": (401, 401), "": (401, 401)}.items():
        with closing(Services(Settings.from_env(stack.env | {"DISPATCHER_API_KEY": configured}))) as services:
            client = create_app(services).test_client()
            # A bad body is refused only once the token has been accepted, and starts no long poll here.
            polled = client.post(f"/v1/endpoints/{endpoint_id}/poll", json={"wait": -1}, headers=bearer)
            assert (client.get(link, follow_redirects=True).status_code, polled.status_code) == statuses


def test_a_key_outlasts_the_key_that_made_it_and_names_it(stack):
    old = new_key(stack.api, "admin", name="last year's")
    new = new_key(old, "admin")
    new.delete(f"/v1/keys/{old.id}")
    assert {each["id"]: each["created_by"] for each in new.every("/v1/keys")}[new.id] == "key:last year's"


@pytest.mark.parametrize("command", [["remove"], ["role", "viewer"]])
def test_an_admins_invitations_and_poll_tokens_end_when_they_go(stack, customer, command):
    admin, endpoint_id = staff_visitor(stack, "admin"), poll_endpoint(customer)
    token = token_from_page(admin, endpoint_id, f"customers/{customer.id}/")
    invited = admin.post("members", email=f"{customer.id}@example.com", role="admin")
    invitation = re.search(r"/staff/sign-in/link\?token=\w+", invited.text)[0]
    key = Api(stack.url, re.search(r"dsk_\w{20,}", admin.post("keys", name="shop", scope="emit").text)[0])
    Visitor(stack).get(invitation)
    assert polling(stack, endpoint_id, token) == 200

    stack.cli("staff", command[0], admin.email, *command[1:], check=True)
    Visitor(stack).get(invitation, 401)
    assert polling(stack, endpoint_id, token) == 401
    key.post("/v1/events", customer.event())


def test_removing_an_admin_names_the_keys_that_they_leave(stack):
    leaving, staying = staff_visitor(stack, "admin"), staff_visitor(stack, "admin")
    leaving.get("keys")
    leaving.post("keys", name="на память", scope="admin")
    rows = staying.get("members").text.split("<tr>")
    assert ["на память" in each for each in rows if leaving.email in each] == [True]
    assert "на память" in stack.cli("staff", "remove", leaving.email, check=True).stdout


def test_no_narrow_key_opens_the_systems_notices(stack, customer):
    Visitor(stack).open(stack.api.post("/v1/customers/_system/portal-links")["url"])
    narrow = [stack.api_with(scope) for scope in ("portal", "emit", "metrics")]
    for key in [*narrow, stack.api_with("customer", customer.id)]:
        for method, path, body in [
            ("POST", "/v1/customers/_system/portal-links", {}),
            ("DELETE", "/v1/customers/_system/portal-links", None),
            ("GET", "/v1/events?customer=_system", None),
            ("POST", "/v1/events", {"customer": "_system", "type": "a", "data": {}}),
            ("POST", "/v1/endpoints", {"customer": "_system", "kind": "poll"}),
            ("POST", "/api/v1/auth/app-portal-access/_system", {}),
            (
                "POST",
                "/api/v1/auth/app-portal-access/_system",
                {"application": {"name": "a", "uid": "_system"}},
            ),
            ("GET", "/api/v1/operational-webhook/endpoint", None),
        ]:
            assert key.request(method, path, body).status_code in (403, 404, 422), (method, path)
