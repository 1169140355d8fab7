import json
import subprocess
import sys
import typing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from markupsafe import Markup

from dispatcher import client as errors
from dispatcher.client import Client
from dispatcher.web.api import ROUTES
from tests.integration import ONE_DATABASE
from tests.integration.gateway import lose_response
from tests.support.processes import free_port
from tests.support.sink import Answer
from tests.support.waiting import wait_for


@dataclass
class Invoice:
    id: UUID
    total: Decimal
    due: date
    paid_at: datetime
    note: str | None = None


@pytest.fixture
def proxied(gateway, api):
    with Client(gateway.url, api.key, retries=2) as connected:
        yield connected


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.view.__name__)
def test_every_route_has_a_method_that_takes_its_fields(route):
    name = route.view.__name__
    method = getattr(Client, "emit" if name == "emit_event" else name)
    taken = set()
    for argument, hint in typing.get_type_hints(method).items():
        is_unpacked = typing.get_origin(hint) is typing.Unpack
        taken |= typing.get_args(hint)[0].__annotations__.keys() if is_unpacked else {argument}
    declared = set(getattr(route.body or route.query, "__struct_fields__", ())) - {
        "limit",
        "cursor",
        "with_count",
    }
    assert declared <= taken


def test_python_values_arrive_as_a_user_would_expect(client, customer, sink):
    hook = sink.hook()
    customer.endpoint(hook, body_format="raw")
    paid_at = datetime(2026, 3, 1, 12, 30, tzinfo=timezone(timedelta(hours=2)))
    invoice = Invoice(UUID(int=1), Decimal("19.90"), date(2026, 3, 31), paid_at, Markup("<b>"))
    event = client.emit(customer=customer.id, type="invoice.paid", data=invoice, timestamp=paid_at)

    expected = {
        "id": "00000000-0000-0000-0000-000000000001",
        "total": "19.90",
        "due": "2026-03-31",
        "paid_at": "2026-03-01T12:30:00+02:00",
        "note": "<b>",
    }
    assert hook.wait()[0].json == client.get_event(event.id).data == expected
    assert (event.timestamp, event.created_at.tzinfo) == ("2026-03-01T10:30:00.000Z", UTC)

    client.emit(customer=customer.id, type="invoice.paid", data=b'{ "total": 1.10 }')
    assert hook.wait(2)[1].body == b'{ "total": 1.10 }'
    tenant = uuid4()
    assert client.emit(customer=tenant, type="t", data=None).customer == client.get_customer(tenant).id


@pytest.mark.parametrize(
    "data", [{"a": [float("nan")]}, float("inf"), object(), "\ud83d", b"{", b'1,"id":"x"']
)
def test_what_json_cannot_hold_is_refused_before_sending(data):
    unreachable = Client(f"http://127.0.0.1:{free_port()}", "key")
    with pytest.raises(errors.Invalid) as caught:
        unreachable.emit_batch([{"customer": "acme", "type": "t", "data": data}])
    assert caught.value.field == "events[0].data"


def test_an_endpoint_and_its_log_through_the_client(client, customer, sink):
    hook, since = sink.hook(400, 200), datetime.now(UTC)
    made = client.create_endpoint(customer=customer.id, url=hook.url, filter=[{"path": "n", "value": 1}])
    assert made.filter[0].op == "eq"
    assert client.get_endpoint_secret(made.id).secret == made.secret
    assert client.rotate_endpoint_secret(made.id, overlap=0).secret != made.secret
    assert client.update_endpoint(made.id, filter=None).filter is None
    assert [each.id for each in client.list_endpoints(customer=customer.id)] == [made.id]

    event = client.emit(**customer.event(references=["order-1"]))
    [failed] = wait_for(lambda: list(client.list_deliveries(event=event.id, status="failed", since=since)))
    assert client.get_endpoint_stats(made.id, period="hour").failed == 1
    recovery = client.recover_endpoint(made.id, since=since)
    assert client.get_recovery(recovery.id).count == 1
    wait_for(lambda: client.get_delivery(failed.id).status == "succeeded")
    assert client.resend_delivery(failed.id).id == failed.id
    wait_for(
        lambda: [each.status_code for each in client.get_delivery(failed.id).attempts] == [400, 200, 200]
    )

    client.update_endpoint(made.id, status="paused")
    [waiting] = client.list_deliveries(event=client.test_endpoint(made.id).id)
    assert client.cancel_delivery(waiting.id).status == "cancelled"
    client.erase_event_data(event.id)
    assert next(client.list_events(customer=customer.id, reference="order-1")).erased_at
    client.delete_endpoint(made.id)
    assert next(client.list_audit_log(target=made.id)).action == "endpoint.deleted"
    with pytest.raises(errors.NotFound):
        client.get_endpoint(made.id)


def test_customers_and_the_catalog_through_the_client(client):
    name = f"auth0|{uuid4().hex}@x"
    assert client.put_customer(name, name="Acme") in client.list_customers()
    client.delete_customer(name)
    with pytest.raises(errors.NotFound):
        client.get_customer(name)

    kind = f"orders/{uuid4().hex}"
    saved = client.put_event_type(kind, schema={"type": "object"}, example={"n": 1})
    assert (saved.name, saved.schema, saved.example) == (kind, {"type": "object"}, {"n": 1})
    assert client.get_event_type(kind) == saved
    assert saved in client.list_event_types()
    client.delete_event_type(kind)
    assert saved not in client.list_event_types()


def test_a_list_pages_by_itself(client, customer):
    events = client.emit_batch(customer.event(data=n) for n in range(260))
    assert list(client.list_events(customer=customer.id)) == events[::-1]


@ONE_DATABASE
def test_errors_are_typed(stack, client, customer):
    with pytest.raises(errors.Invalid) as caught:
        client.emit(**customer.event(referencs=["a"]))
    assert (caught.value.status, caught.value.code, caught.value.field) == (422, "unknown_field", "referencs")
    assert str(caught.value) == "referencs: is not a known field. Did you mean `references`?"
    client.emit(**customer.event(idempotency_key="k"))
    with pytest.raises(errors.Conflict):
        client.emit(**customer.event(idempotency_key="k", data=2))
    with pytest.raises(errors.TooLarge):
        client.emit(**customer.event(data="x" * (1 << 20)))
    with pytest.raises(errors.Unauthenticated):
        Client(stack.url, "wrong").emit(**customer.event())
    with pytest.raises(errors.Forbidden):
        next(Client(stack.url, stack.api_with("emit").key).list_events())
    with pytest.raises(errors.Unavailable) as caught:
        Client(f"http://127.0.0.1:{free_port()}", "key", retries=0).emit(**customer.event())
    assert caught.value.code == "unreachable"


@ONE_DATABASE
@pytest.mark.slow
def test_a_lost_response_doubles_nothing(proxied, gateway, client, customer, sink):
    gateway.script += [lose_response, Answer(502, b"<html>")]
    event = proxied.emit(**customer.event())
    gateway.script += [lose_response]
    batch = proxied.emit_batch([customer.event(), customer.event()])
    assert list(client.list_events(customer=customer.id))[::-1] == [event, *batch]

    gateway.script += [lose_response]
    endpoint = proxied.create_endpoint(customer=customer.id, url=sink.hook().url)
    assert [each.id for each in client.list_endpoints(customer=customer.id)] == [endpoint.id]
    gateway.script += [lose_response]
    proxied.delete_endpoint(endpoint.id)
    assert len(gateway.requests) == 9


@ONE_DATABASE
def test_what_is_unsafe_to_repeat_is_tried_once(proxied, gateway, customer, sink):
    gateway.script += [lose_response]
    with pytest.raises(errors.Unavailable):
        proxied.rotate_endpoint_secret(customer.endpoint(sink.hook())["id"])
    assert len(gateway.requests) == 1


@ONE_DATABASE
@pytest.mark.parametrize(
    "answer", [Answer(200, b"{}"), Answer(200, b"<html>"), Answer(204), Answer(302), Answer(400, b"<html>")]
)
def test_another_servers_response_is_neither_success_nor_rejection(proxied, gateway, customer, answer):
    gateway.script += [answer]
    with pytest.raises(errors.Problem) as caught:
        proxied.emit_batch([customer.event()])
    assert (type(caught.value), caught.value.code) == (errors.Problem, "unexpected_answer")


@ONE_DATABASE
def test_a_newer_server_may_add_fields_and_choices(proxied, gateway, customer, sink):
    def newer(forward):
        endpoint = json.loads(forward().body)
        endpoint["filter"][0] |= {"op": "starts_with", "ignore_case": True}
        return Answer(200, json.dumps({**endpoint, "status": "verifying", "region": "eu"}).encode())

    gateway.script += [newer]
    endpoint = proxied.get_endpoint(customer.endpoint(sink.hook(), filter=[{"path": "a", "value": 1}])["id"])
    assert (endpoint.status, endpoint.filter[0].op) == ("verifying", "starts_with")


@ONE_DATABASE
def test_an_id_cannot_lead_to_another_route_or_customer(proxied, gateway):
    for name in ("", "..", "acme/portal-links", None):
        with pytest.raises(errors.Invalid):
            proxied.delete_customer(name)
    with pytest.raises(errors.Invalid):
        next(proxied.list_endpoints(customer=None))
    assert gateway.requests == []


@ONE_DATABASE
def test_settings_come_from_the_environment(api, customer, monkeypatch, tmp_path):
    monkeypatch.delenv("DISPATCHER_URL", raising=False)
    with pytest.raises(errors.Misconfigured, match="DISPATCHER_URL"):
        Client().emit(**customer.event())
    (tmp_path / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("DISPATCHER_URL", f"{api.url}/")
    monkeypatch.setenv("DISPATCHER_CLIENT_KEY", f"{api.key}\n")
    assert Client().emit(**customer.event()).customer == customer.id


def test_a_forked_child_does_not_share_its_parents_connection(sink):
    hook = sink.hook(Answer(202, b'{"data": []}'))
    code = f"""
import os
from dispatcher.client import Client
client = Client({hook.url!r}, "key")
client.emit_batch([])
if os.fork():
    os.wait()
client.emit_batch([])
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    before, child, parent = (request.port for request in hook.requests)
    assert before == parent != child
