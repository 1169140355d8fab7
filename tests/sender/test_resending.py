"""Conditional resends, attempts' bodies and test events."""

import html
import re

import pytest
from standardwebhooks import Webhook

from dispatcher.client import Client, Conflict, Invalid
from tests.pages.visitors import Visitor, portal_link


@pytest.fixture
def client(api):
    with Client(api.url, api.key) as connected:
        yield connected


def test_a_conditional_resend_is_refused_once_anything_has_happened(client, customer, sink):
    hook = sink.hook(404)
    endpoint, event = customer.endpoint(hook), customer.emit()
    delivery_id = customer.delivery(event, status="failed")["id"]

    def refusal(count):
        with pytest.raises(Conflict) as refused:
            client.resend_delivery(delivery_id, if_attempt_count=count)
        assert refused.value.code == "changed"
        return refused.value.detail

    assert "tried or changed since" in refusal(0)
    customer.change(endpoint, status="paused")
    client.resend_delivery(delivery_id, if_attempt_count=1)
    assert "waiting already" in refusal(1)
    hook.hold()
    customer.change(endpoint, status="active")
    hook.wait(2)
    assert "being sent now" in refusal(1)
    hook.release()
    customer.delivery(event, status="failed", attempt_count=2)
    assert (
        client.dismiss_delivery(delivery_id).cause
        == client.dismiss_delivery(delivery_id).cause
        == "dismissed"
    )


def test_each_attempts_body_is_what_was_sent_whatever_has_changed_since(stack, client, customer, sink):
    hook, portal = sink.hook(404), Visitor(stack)
    endpoint = customer.endpoint(hook)
    data = '{"é": 1.10,\r\n "a":"<b>&amp;"}'.encode()
    event = customer.api.post(
        "/v1/events", data=b'{"customer":"%s","type":"a","data":%s}' % (customer.id.encode(), data)
    )
    first = customer.delivery(event, status="failed")
    customer.change(endpoint, body_format="raw")
    client.resend_delivery(first["id"])
    made = customer.delivery(event, attempt_count=2)["attempts"]
    sent = [request.body for request in hook.requests]
    assert [client.get_attempt_body(each["id"]) for each in made] == sent
    assert Webhook(endpoint["secret"]).verify(
        client.get_attempt_body(made[0]["id"]), made[0]["request_headers"]
    )

    portal.open(portal_link(customer))
    shown = re.findall(
        r'"Request body"><code>(.*?)</code>', portal.get(f"deliveries/{first['id']}").text, re.DOTALL
    )
    assert [html.unescape(each).encode() for each in reversed(shown)] == sent
    assert portal.get(f"attempts/{made[0]['id']}/body.json").content == sent[0]

    client.erase_event_data(event["id"])
    assert customer.api.get(f"/v1/attempts/{made[0]['id']}/body", 409)["code"] == "payload_erased"


def test_a_test_event_has_a_header_and_fits_its_schema(client, customer, sink):
    hook, kind = sink.hook(), f"{customer.id}.paid"
    endpoint = customer.endpoint(hook, body_format="raw")
    client.put_event_type(kind, schema={"required": ["total"]})
    for given, field in (({}, "type"), ({"data": {}}, "data")):
        with pytest.raises(Invalid) as refused:
            client.test_endpoint(endpoint["id"], type=kind, **given)
        assert (refused.value.code, refused.value.field) == ("schema_violation", field)
    client.test_endpoint(endpoint["id"], type=kind, data={"total": 1})
    hook.wait()
    customer.emit()
    assert [request.headers.get("webhook-test") for request in hook.wait(2)] == ["true", None]
