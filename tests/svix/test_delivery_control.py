"""Two things that Svix documents of its hosted service: `webhook-delivery`, and an `eventId`'s one day."""

from datetime import timedelta

import pytest

from dispatcher.common import clock
from tests.support.backdating import backdate
from tests.support.sink import Answer


@pytest.mark.parametrize(
    ("status", "header", "result", "then"),
    [
        (500, "abort-message", "failed", "active"),
        (404, "Abort-Message", "failed", "active"),
        (200, "abort-message", "succeeded", "active"),
        (503, "disable", "failed", "disabled"),
        (200, "disable", "succeeded", "disabled"),
    ],
)
def test_a_response_header_stops_retries_or_disables_the_endpoint(app, sink, status, header, result, then):
    endpoint = app.endpoint(sink.hook(Answer(status, headers={"webhook-delivery": header})))
    delivery = app.native.delivery(app.send(), status=result)
    assert (delivery["attempt_count"], app.native.reread(endpoint)["status"]) == (1, then)
    assert result == "succeeded" or ", and asked " in delivery["last_error"]


def test_an_event_id_is_unique_for_a_day(stack, app):
    first = app.send(eventId="order-1")

    def age(hours):
        then = clock.now() - timedelta(hours=hours)
        backdate(stack.services.database, first["id"], then)

    age(23)
    app.send(eventId="order-1", expect=409)
    age(25)
    assert app.get("/msg/order-1")["id"] == first["id"]
    stack.api.post("/v1/events", app.native.event(uid="order-1"), expect=409)
    second = app.send(eventId="order-1")
    app.send(eventId="order-1", expect=409)
    assert app.get("/msg/order-1")["id"] == second["id"] != first["id"]
    assert app.get(f"/msg/{first['id']}")["eventId"] == "order-1"

    first = app.native.emit(uid="order-2")
    age(25)
    app.send(eventId="order-2", expect=409)
