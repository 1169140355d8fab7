"""Keys for tools such as Zapier. tests/environments/test_isolation.py tries them on every route."""

import re

import pytest

from dispatcher.common import clock
from dispatcher.db.tables import api_keys
from dispatcher.worker import maintenance
from tests.pages.visitors import Visitor, hidden_fields, portal_link, staff_visitor, words
from tests.support.api import Api, Customer
from tests.support.waiting import wait_for
from tests.svix.conftest import at_once


@pytest.fixture
def zapier(stack, customer):
    return Customer(stack.api_with("integration", customer.id), customer.id)


def key_id(customer, endpoint):
    return customer.reread(endpoint)["integration"]


def test_it_subscribes_reads_events_and_unsubscribes(customer, zapier, sink):
    erp, hook = customer.endpoint(sink.hook()), sink.hook()
    made, event = zapier.api.post("/v1/endpoints", {"url": hook.url}), customer.emit()
    assert customer.api.post("/v1/endpoints", {"url": hook.url}, expect=422)["code"] == "missing_field"
    assert hook.wait()[0].event_id == event["id"]
    assert [each["endpoint"] for each in zapier.verdicts(event)] == [made["id"]]
    assert [each["id"] for each in zapier.api.every("/v1/events")] == [event["id"]]
    zapier.api.get("/v1/event-types")
    for path in (
        "/v1/customers",
        f"/v1/customers/{customer.id}",
        "/v1/usage",
        "/v1/audit-log",
        "/v1/keys",
        f"/api/v1/app/{customer.id}",
    ):
        zapier.api.get(path, expect=403)
    zapier.api.post("/v1/endpoints", {"customer": "another", "url": hook.url}, expect=404)
    zapier.api.delete(f"/v1/endpoints/{made['id']}")
    assert [each["id"] for each in customer.api.every("/v1/endpoints", customer=customer.id)] == [erp["id"]]


def test_repeating_anothers_request_does_not_show_it_that_endpoint(customer, zapier, sink):
    request = {"customer": customer.id, "url": sink.hook().url}
    erp, own, again = (
        api.post("/v1/endpoints", request, headers={"Idempotency-Key": "1"})
        for api in (customer.api, zapier.api, zapier.api)
    )
    assert erp["secret"] != own["secret"] == again["secret"]


@pytest.mark.parametrize("settings", [{}, {"batch": {"max_events": 3, "max_wait": 1}}])
def test_a_410_deletes_its_endpoint_and_tells_nobody(stack, customer, zapier, sink, settings):
    endpoint = zapier.endpoint(sink.hook(410), **settings)
    customer.emit_many(30)
    assert {(each["status"], each["cause"]) for each in customer.settle()} == {
        ("cancelled", "endpoint_deleted")
    }
    customer.api.get(f"/v1/endpoints/{endpoint['id']}", expect=404)
    assert customer.api.every("/v1/events", customer="_system", reference=customer.id) == []
    assert customer.id not in words(staff_visitor(stack).get())
    [entry] = customer.api.every("/v1/audit-log", customer=customer.id, action="endpoint.deleted")
    assert entry["actor"] == "system"


def test_revoking_it_deletes_its_endpoints_even_those_being_made(customer, zapier, sink):
    erp, first = customer.endpoint(sink.hook()), zapier.endpoint(sink.hook(), status="paused")
    event, revoking = customer.emit(), f"/v1/keys/{key_id(customer, first)}"

    def add_or_revoke(number):
        if number == 8:
            return customer.api.request("DELETE", revoking).status_code
        return zapier.api.request(
            "POST", "/v1/endpoints", {"customer": customer.id, "url": first["url"]}
        ).status_code

    assert set(at_once(16, add_or_revoke)) <= {201, 204, 401}
    assert [each["id"] for each in customer.api.every("/v1/endpoints", customer=customer.id)] == [erp["id"]]
    customer.delivery(event, first, status="cancelled", cause="endpoint_deleted")


def test_a_customer_makes_and_revokes_one_in_the_portal(stack, customer, sink):
    portal = Visitor(stack)
    portal.open(portal_link(customer, actor="ann@customer.example"))
    form = {"name": "Zapier <Ж>", **hidden_fields(portal.get("integrations"), "Create key")}
    [token] = {
        re.search(r'id="new-key">(\w+)', portal.post("integrations", **form).text)[1] for _ in range(2)
    }
    zapier = Customer(Api(stack.url, token), customer.id)
    endpoint = zapier.endpoint(sink.hook())
    assert re.search(r"Zapier <Ж> dsk_\w+… 1 ", words(portal.get("integrations")))

    own = customer.api.post("/v1/keys", {"name": "theirs", "customer": customer.id})
    assert "theirs" not in words(portal.get("integrations"))
    portal.post(f"integrations/{own['id']}/revoke", 404)
    revoking = f"integrations/{key_id(customer, endpoint)}/revoke"
    staff_visitor(stack).post(f"customers/{customer.id}/{revoking}", 403)
    assert "No integration keys yet" in words(portal.post(revoking))
    zapier.api.get("/v1/events", expect=401)
    wait_for(lambda: customer.api.every("/v1/endpoints", customer=customer.id) == [])


def test_a_customer_has_a_limited_number(customer):
    new = {"name": "a", "scope": "integration", "customer": customer.id}
    made = [customer.api.post("/v1/keys", new) for _ in range(20)]
    assert customer.api.post("/v1/keys", new, expect=409)["code"] == "too_many_keys"
    customer.api.delete(f"/v1/keys/{made[0]['id']}")
    customer.api.post("/v1/keys", new)
    customer.api.post("/v1/keys", {"name": "a", "scope": "integration"}, expect=422)


def test_its_endpoints_end_when_it_expires(stack, customer, zapier, sink):
    its = api_keys.update().filter_by(id=key_id(customer, zapier.endpoint(sink.hook())))
    with stack.services.database.write() as connection:
        connection.execute(its.values(expires_at=clock.now()))
    maintenance.apply_retention(stack.services)
    assert customer.api.every("/v1/endpoints", customer=customer.id) == []


@pytest.mark.slow
def test_it_leaves_the_customer_room_for_endpoints_of_their_own(customer, zapier, sink):
    request = {"customer": customer.id, "url": sink.hook().url}
    statuses = [zapier.api.request("POST", "/v1/endpoints", request).status_code for _ in range(81)]
    assert statuses == [201] * 80 + [409]
    customer.api.post("/v1/endpoints", request, expect=201)
