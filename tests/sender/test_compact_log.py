"""What keeps the log small must lose nothing."""

import random

import pytest
from msgspec import Raw

from dispatcher.base import clock, ids
from dispatcher.contract.inputs import NewEvent
from dispatcher.core.access import SYSTEM
from dispatcher.operations.emitting import Emitter
from dispatcher.store import packed_headers, tables

ATTEMPT = "att_663d502db23e1c18c0df4ecad64d0792c"
HEADERS = {
    "accept": "*/*",
    "user-agent": "webhook-dispatcher/0.1.0",
    "content-type": "application/json",
    "webhook-id": "evt_663d502d865e5c58ed891aa72dea00686",
    "webhook-timestamp": "1798616387",
    "webhook-signature": "v1,K5oZfzN95Z9UVu1EsfQmfVNQhnkZ2pj9o9NDN/H/pI4=",
    "webhook-attempt-id": ATTEMPT,
}
STORED = bytes.fromhex(
    "a383dfe02e8539c6c2cc34d534d9d42235c5c2d23031d1dc282535d1c0c0ccc20c5780985b5a98199a195b98e30e196fd3fc"
    "a8b42a3f4bd328cbd0b05243d7e2b4c0dcb430bfc08cbcec28a3822ccb7c4b3f173f7d0ffd024f13ca024ca91600"
)


def test_stored_headers_stay_readable():
    assert list(packed_headers.unpack(STORED, ATTEMPT).items()) == list(HEADERS.items())


@pytest.mark.parametrize("count", [0, 1, 300])
def test_any_headers_come_back_as_they_were(count):
    pick = random.Random(count).choices
    headers = HEADERS | {f"x-{n}": "".join(pick('a"\\\0é😀 *', k=n * 7)) for n in range(count)}
    assert packed_headers.unpack(packed_headers.pack(headers, ATTEMPT), ATTEMPT) == headers


def test_an_attempt_stores_its_usual_headers_in_few_bytes(stack, customer, sink):
    hook = sink.hook()
    customer.endpoint(hook)
    [attempt] = customer.delivery(customer.emit(), status="succeeded")["attempts"]
    assert attempt["request_headers"] == {name: hook.requests[0].headers[name] for name in HEADERS}
    with stack.services.database.read() as connection:
        row = connection.execute(tables.attempts.select().where(tables.attempts.c.id == attempt["id"])).one()
    assert row.request_headers == {}
    assert len(row.packed_headers) < 130


def test_an_emit_outlives_a_delivery_id_that_another_process_has_made(stack, customer, sink, monkeypatch):
    hook, emitter, short = sink.hook(), Emitter(stack.services), ids.short
    customer.endpoint(hook)
    event = NewEvent(customer=customer.id, type="a", data=Raw(b"1"))
    emitter.emit(SYSTEM, event)
    [first] = customer.deliveries()
    taken = [first["id"]] * 2  # On PostgreSQL, once for each way of storing it.
    monkeypatch.setattr(ids, "short", lambda prefix: taken.pop() if taken else short(prefix))
    emitter.emit(SYSTEM, event)
    assert taken == []
    assert len({request.headers["webhook-id"] for request in hook.wait(2)}) == 2


def test_events_of_one_microsecond_are_each_listed_once(stack, customer):
    made = sorted(each["id"] for each in customer.emit_many(7))
    theirs = tables.events.update().where(tables.events.c.customer_id == customer.id)
    with stack.services.database.write() as connection:
        connection.execute(theirs.values(created_at=clock.now()))
    listed, cursor = [], None
    for _ in range(4):
        page = stack.api.get("/v1/events", customer=customer.id, limit=2, cursor=cursor)
        listed, cursor = listed + [each["id"] for each in page["data"]], page["next_cursor"]
    assert (listed, cursor) == (made[::-1], None)
