"""When an event with a used key is a repeat, and when it is a conflict."""

import pytest

from dispatcher.common.clock import after, rfc3339

FIRST = {
    "idempotency_key": "paid-1",
    "data": "text",
    "channels": ["a", "b"],
    "timestamp": "2026-01-01T10:00:00Z",
    "content_type": "text/plain",
}


@pytest.fixture
def first():
    return FIRST | {"deliver_at": rfc3339(after(3600)), "erase_at": rfc3339(after(7200))}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("channels", ["a"]),
        ("channels", None),
        ("timestamp", "2026-01-01T10:00:01Z"),
        ("content_type", "text/csv"),
        ("content_type", None),
        ("deliver_at", "2020-01-01T00:00:00Z"),
        ("deliver_at", None),
        ("erase_at", None),
    ],
)
def test_any_difference_in_what_is_sent_where_or_when_is_a_conflict(api, customer, first, field, value):
    events = [customer.event(**first), customer.event(**first | {field: value})]
    assert (
        api.post("/v1/events/batch", {"events": events}, expect=409)["field"] == "events[1].idempotency_key"
    )
    api.post("/v1/events", events[0], expect=202)
    problem = api.post("/v1/events", events[1], expect=409)
    assert (problem["code"], f"`{field}` differs" in problem["detail"]) == ("idempotency_conflict", True)


def test_another_spelling_of_the_same_event_is_a_repeat(api, customer, first):
    event = customer.emit(**first)
    for same in (
        {"channels": ["b", "a"]},
        {"timestamp": "2026-01-01T12:00:00+02:00"},
        {"timestamp": None},
        {"references": ["added"]},
    ):
        assert api.post("/v1/events", customer.event(**first | same), expect=200)["id"] == event["id"]
    api.delete(f"/v1/events/{event['id']}/data")
    api.post("/v1/events", customer.event(**first), expect=200)
