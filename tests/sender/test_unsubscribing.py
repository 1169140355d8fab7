"""What waits for an endpoint when its event types, channels or filter change."""

import pytest

from dispatcher.common import clock
from dispatcher.db.tables import endpoints
from tests.destinations.consumers import poll
from tests.pages.conftest import portal
from tests.pages.visitors import hidden_fields, words
from tests.support.waiting import wait_for

__all__ = ["portal"]

NARROWER = [
    {"event_types": ["kept"]},
    {"channels": ["kept"]},
    {"filter": [{"path": "état", "value": "gardé"}]},
]
SINCE = {"since": "2020-01-01T00:00:00Z"}
KEPT = {"type": "kept", "channels": ["kept"], "data": {"état": "gardé"}}


def fates(customer):
    return {(each["type"], each["status"], each["cause"]) for each in customer.settle()}


def narrow_without_rechecking(stack, endpoint, values):
    """As in a backlog that the check has yet to reach."""
    now = clock.now()
    with stack.services.database.write() as connection:
        changing = endpoints.update().filter_by(id=endpoint["id"])
        connection.execute(changing.values(updated_at=now, subscription_changed_at=now, **values))


@pytest.mark.parametrize("change", NARROWER)
def test_a_change_cancels_what_it_leaves_out(customer, api, sink, change):
    endpoint = customer.endpoint(hook := sink.hook(), status="paused")
    customer.emit_many(600, channels=["left"])
    kept = [customer.emit(**KEPT), api.post(f"/v1/endpoints/{endpoint['id']}/test")]
    customer.change(endpoint, **change)
    assert len(customer.deliveries(status="cancelled", cause="unsubscribed")) == 600
    entries = api.every("/v1/audit-log", target=endpoint["id"], action="deliveries.unsubscribed")
    assert sum(each["after"]["count"] for each in entries) == 600
    customer.change(endpoint, status="active")
    customer.settle()
    assert sorted(hook.event_ids) == [each["id"] for each in kept]


@pytest.mark.parametrize("settings", [{}, {"batch": {"max_wait": 0}}, {"ordered": True}, {"kind": "poll"}])
@pytest.mark.parametrize("change", NARROWER)
def test_each_delivery_is_checked_when_it_is_taken(stack, customer, api, sink, change, settings):
    hook, is_polled = sink.hook(), "kind" in settings
    endpoint = customer.endpoint(None if is_polled else hook, status="paused", **settings)
    customer.emit()
    kept = customer.emit(**KEPT)
    customer.emit_many(3)
    conditions = [{"op": "eq", **each} for each in change.get("filter", ())]
    narrow_without_rechecking(stack, endpoint, {"filter": conditions} if conditions else change)
    customer.change(endpoint, status="active")
    if is_polled:
        assert [each["headers"]["webhook-id"] for each in poll(api, endpoint)] == [kept["id"]]
        assert len(customer.deliveries(cause="unsubscribed")) == 4
    else:
        assert fates(customer) == {("kept", "succeeded", None), ("invoice.paid", "cancelled", "unsubscribed")}
        assert [b"invoice.paid" in each.body for each in hook.requests] == [False]


def test_workers_finish_a_long_backlog(stack, customer, sink):
    endpoint = customer.endpoint(sink.hook(), status="paused")
    customer.emit_many(3)
    narrow_without_rechecking(stack, endpoint, {"channels": ["other"], "recheck_after": ""})
    assert fates(customer) == {("invoice.paid", "cancelled", "unsubscribed")}


def test_a_resend_goes_with_its_retries_until_the_next_change(customer, api, sink):
    endpoint = customer.endpoint(hook := sink.hook(500, 200), status="paused")
    first, second = customer.emit_many(2)
    customer.change(endpoint, event_types=["other"], status="active")
    api.post(f"/v1/deliveries/{customer.delivery(first, status='cancelled')['id']}/resend")
    customer.delivery(first, status="succeeded", attempt_count=2)
    customer.change(endpoint, status="paused")
    api.post(f"/v1/deliveries/{customer.delivery(second)['id']}/resend")
    customer.change(endpoint, event_types=["third"], status="active")
    customer.delivery(second, status="cancelled", cause="unsubscribed")
    assert hook.event_ids == [first["id"]] * 2


@pytest.mark.parametrize("change", NARROWER)
def test_a_recovery_neither_counts_nor_sends_what_is_no_longer_wanted(customer, api, sink, change):
    endpoint = customer.endpoint(hook := sink.hook(), status="disabled")
    customer.emit_many(510)
    kept = customer.emit(**KEPT)
    customer.change(endpoint, status="active", **change)
    recovery = api.post(f"/v1/endpoints/{endpoint['id']}/recover", SINCE)
    assert recovery["count"] == 1
    customer.delivery(kept, status="succeeded")
    assert (hook.event_ids, len(customer.deliveries(status="skipped"))) == ([kept["id"]], 510)


def test_a_change_stops_a_recovery_that_is_under_way(customer, api, sink):
    endpoint = customer.endpoint(hook := sink.hook(), status="disabled")
    customer.emit_many(1500)
    customer.change(endpoint, status="paused")
    recovery = api.post(f"/v1/endpoints/{endpoint['id']}/recover", SINCE)
    customer.change(endpoint, event_types=["other"], status="active")
    wait_for(lambda: api.get(f"/v1/recoveries/{recovery['id']}")["finished_at"])
    customer.settle()
    assert hook.requests == []


def test_waiting_replays_are_counted_and_can_be_resent_after_the_change(customer, api, portal, sink):
    endpoint = customer.endpoint(hook := sink.hook())
    first, _ = customer.emit_many(2)
    customer.settle()
    customer.change(endpoint, status="paused")
    api.post(f"/v1/endpoints/{endpoint['id']}/recover", SINCE | {"include": ["succeeded"]})
    path = f"endpoints/{endpoint['id']}/edit"
    asked = portal.post(path, **hidden_fields(portal.get(path)), url=hook.url, channels="other")
    assert "cancels 2 waiting" in words(asked)
    portal.post(path, **hidden_fields(asked), url=hook.url, channels="other")
    api.post(f"/v1/deliveries/{customer.delivery(first, replay='failed')['id']}/resend")
    customer.change(endpoint, status="active")
    customer.delivery(first, replay="succeeded")
    assert hook.event_ids[2:] == [first["id"]]


def test_enabling_does_not_bring_back_a_scheduled_event_that_is_no_longer_wanted(customer, sink):
    endpoint = customer.endpoint(hook := sink.hook(), status="disabled")
    event = customer.emit(deliver_at=clock.rfc3339(clock.after(2)))
    customer.change(endpoint, event_types=["other"])
    customer.change(endpoint, status="active")
    wait_for(lambda: customer.delivery(event)["status"] != "pending")
    assert hook.requests == []


def test_the_form_counts_what_a_change_drops_before_it_saves(customer, portal, sink):
    endpoint = customer.endpoint(hook := sink.hook(), status="paused")
    customer.emit_many(20, channels=["left"])
    customer.emit_many(2, channels=["other"])
    customer.emit(channels=["kept"])
    path = f"endpoints/{endpoint['id']}/edit"

    def save(page, channels):
        return portal.post(path, **hidden_fields(page), url=hook.url, channels=channels)

    asked = save(portal.get(path), "kept, other")
    assert "This change cancels 20 waiting deliveries" in words(asked)
    asked = save(asked, "kept")
    assert "This change cancels 22 waiting deliveries" in words(asked)
    assert customer.reread(endpoint)["channels"] is None
    assert "Changes saved" in words(save(asked, "kept"))
    assert len(customer.deliveries(cause="unsubscribed")) == 22
    assert "Changes saved" in words(save(portal.get(path), "kept, more"))
