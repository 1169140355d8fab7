"""A program written against the first release. It must never be adapted to a later one.

It takes three endpoint URLs, makes every call of the client, and prints a portal link and a secret.
"""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

from dispatcher.client import Client, Conflict

client = Client()
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def settle(**filters):
    while list(client.list_deliveries(status="pending", **filters)):
        time.sleep(0.02)


def use(good_url, refusing_url, paused_url):
    client.put_customer("acme", name="Acme, Zürich")
    client.put_event_type("invoice.paid", description="Paid.", schema={"type": "object"}, example={"n": 1})
    client.put_event_type("unused")
    client.delete_event_type("unused")
    legacy = {"style": "github", "header": "X-Old", "secret": "old"}
    good = client.create_endpoint(
        customer="acme",
        url=good_url,
        event_types=["invoice.*"],
        filter=[{"path": "n", "op": "gt", "value": 0}],
        signature="v2a",
        legacy_signature=legacy,
        rate_limit=1000,
        ordered=True,
        body_format="raw",
    )
    refusing = client.create_endpoint(customer="acme", url=refusing_url, description="Refuses")
    paused = client.create_endpoint(
        customer="later", url=paused_url, headers={"X-Key": "kept"}, status="paused"
    )
    client.rotate_endpoint_secret(paused.id, overlap=3600)
    client.delete_endpoint(client.create_endpoint(customer="acme", url=good_url).id)

    first = client.emit(
        customer="acme", type="invoice.paid", data=b'{"n": 1.10}', references=["ORD-1"], id="own"
    )
    erased, _ = client.emit_batch(
        {"customer": "acme", "type": "invoice.paid", "data": {"n": n}} for n in (2, 0)
    )
    client.test_endpoint(good.id)
    settle(customer="acme")
    client.erase_event_data(erased.id)
    [failed] = client.list_deliveries(event=first.id, endpoint=refusing.id)
    assert client.resend_delivery(failed.id).status == "pending"
    settle(customer="acme")
    assert client.get_recovery(client.recover_endpoint(refusing.id, since=LONG_AGO).id).count == 2
    settle(customer="acme")
    assert client.update_endpoint(refusing.id, status="disabled").disabled_reason == "manual"
    client.emit(customer="acme", type="other", data=[])
    with suppress(Conflict):
        client.resend_delivery(failed.id)
        raise AssertionError("A disabled endpoint took a resend.")

    cancelled, _ = client.emit_batch({"customer": "later", "type": "a", "data": n} for n in (1, 2))
    client.cancel_delivery(next(client.list_deliveries(event=cancelled.id)).id)
    client.delete_portal_links("acme")
    client.put_customer("gone")
    client.delete_customer("gone")
    assert client.get_endpoint_stats(refusing.id, period="week").failed == 3
    read()
    print(client.create_portal_link("acme").url, client.get_endpoint_secret(paused.id).secret)


def read():
    assert all(client.get_customer(each.id) for each in client.list_customers())
    assert all(client.get_event_type(each.name) for each in client.list_event_types())
    assert all(client.get_endpoint(each.id) for each in client.list_endpoints())
    assert all(client.get_delivery(each.id) for each in client.list_deliveries())
    assert all(client.get_event(each.id) for each in client.list_events())
    assert list(client.list_audit_log())


use(*sys.argv[1:])
