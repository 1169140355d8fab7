"""Retention beside an endpoint that takes nothing."""

from datetime import datetime, timedelta

import pytest
import trustme

from dispatcher.db.tables import endpoints
from dispatcher.worker import maintenance
from tests.pages.visitors import Visitor, portal_link, words
from tests.security.test_retention import aged
from tests.support.mailbox import Mailbox
from tests.support.waiting import wait_for


def apply_retention(stack):
    maintenance.apply_retention(stack.services)


def warnings(stack, endpoint):
    wanted = {"customer": "_system", "reference": endpoint["id"], "type": "endpoint.deliveries_expiring"}
    return stack.api.every("/v1/events", **wanted)


@pytest.mark.parametrize("kind", ["http", "poll"])
@pytest.mark.slow
def test_a_waiting_delivery_is_warned_of_once_and_then_expires(start_stack, sink, tmp_path, kind):
    with Mailbox(tmp_path) as mailbox:
        stack = start_stack(**mailbox.settings, DISPATCHER_MAIL_INTERVAL=10)
        customer, portal = stack.customer(), Visitor(stack)
        path = f"/v1/customers/{customer.id}"
        stack.api.call("PUT", path, {"alert_emails": ["ann@acme.example"], "payload_retention_days": 60})
        endpoint = customer.endpoint(
            None if kind == "poll" else sink.hook(),
            kind=kind,
            status="paused" if kind == "http" else "active",
        )
        oldest, young = aged(stack, customer, 52), aged(stack, customer, 1)
        portal.open(portal_link(customer))
        stats = stack.api.get(f"/v1/endpoints/{endpoint['id']}/stats")
        accepted = datetime.fromisoformat(stack.api.get(f"/v1/events/{oldest['id']}")["created_at"])
        assert datetime.fromisoformat(stats["backlog_expires_at"]) == accepted + timedelta(days=60)
        page = words(portal.get(f"endpoints/{endpoint['id']}"))
        assert f"oldest waiting delivery expires on {accepted + timedelta(days=60):%Y-%m-%d}" in page
        apply_retention(stack)
        assert warnings(stack, endpoint) == []

        stack.api.call("PUT", path, {"payload_retention_days": 55})
        wait_for(lambda: apply_retention(stack) or warnings(stack, endpoint))
        [email] = mailbox.wait("ann@acme.example")
        assert "has deliveries that will expire" in email["Subject"]
        assert (endpoint["id"] in email["Subject"], customer.delivery(oldest)["status"]) == (
            False,
            "pending",
        )

        stack.api.call("PUT", path, {"payload_retention_days": 50})
        wait_for(lambda: apply_retention(stack) or stack.api.get(f"/v1/events/{oldest['id']}")["erased_at"])
        customer.delivery(oldest, status="cancelled", cause="expired")
        assert "retention ended" in customer.verdicts(oldest)[0]["summary"]
        assert (customer.delivery(young)["status"], len(warnings(stack, endpoint))) == ("pending", 1)


def test_an_old_event_that_a_recovery_puts_behind_newer_ones_is_warned_of(stack, customer):
    aged(stack, customer, 89)
    endpoint = customer.endpoint(None, kind="poll")
    customer.emit()
    wanted = {"since": "2020-01-01T00:00:00Z", "include": ["unrouted"]}
    stack.api.post(f"/v1/endpoints/{endpoint['id']}/recover", wanted)
    wait_for(lambda: apply_retention(stack) or warnings(stack, endpoint))


def test_the_history_goes_too_although_one_endpoints_credentials_cannot_be_read(start_stack, sink):
    stack, authority = start_stack(), trustme.CA().cert_pem.bytes().decode()
    customer, neighbour = stack.customer(), stack.customer()
    broken = neighbour.endpoint("https://hooks.loopback.test/", tls={"ca": authority})
    customer.endpoint(sink.hook(), status="paused")
    old = aged(stack, customer, 91)
    with stack.services.database.write() as connection:
        damaged = {"credentials": "unreadable", "warn_at": endpoints.c.created_at}
        connection.execute(endpoints.update().filter_by(id=broken["id"]).values(damaged))
    wait_for(lambda: apply_retention(stack) or not stack.api.request("GET", f"/v1/events/{old['id']}").ok)
