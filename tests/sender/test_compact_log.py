"""What keeps the log small must lose nothing."""

import random
from contextlib import closing
from unittest import mock

import pytest
from msgspec import Raw

from bench import seed
from dispatcher.common import clock, ids
from dispatcher.contract.inputs import EventQuery, NewEvent
from dispatcher.db import packed_headers, paging, tables
from dispatcher.db.partitions import days
from dispatcher.db.rows import EndpointRow
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries import recoveries, recovery_stages, selections, unrouted
from dispatcher.operations.events import events
from dispatcher.operations.events.emitting import Emitter
from tests.support.backdating import backdate
from tests.support.costs import most_rows_sorted, plan_of, watching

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
    assert len(row.packed_headers) < 130


def test_an_emit_outlives_a_delivery_id_that_another_process_has_made(stack, customer, sink, monkeypatch):
    hook, emitter, short = sink.hook(), Emitter(stack.services), ids.short
    # Two that are equal are made in the same microsecond, so the first is still waiting.
    endpoint = customer.endpoint(hook, status="paused")
    event = NewEvent(customer=customer.id, type="a", data=Raw(b"1"))
    emitter.emit(SYSTEM, event)
    [first] = customer.deliveries()
    taken = [first["id"]] * 2  # On PostgreSQL, once for each way of storing it.
    monkeypatch.setattr(ids, "short", lambda prefix: taken.pop() if taken else short(prefix))
    emitter.emit(SYSTEM, event)
    assert taken == []
    customer.change(endpoint, status="active")
    assert len({request.headers["webhook-id"] for request in hook.wait(2)}) == 2


@pytest.mark.parametrize("seed_number", range(3))
def test_events_that_share_a_microsecond_are_each_listed_once(stack, customer, seed_number):
    pick, now = random.Random(seed_number).randrange, clock.to_microseconds(clock.now())
    made = sorted(((now + pick(12), each["id"]) for each in customer.emit_many(20)), reverse=True)
    for time, event_id in made:
        backdate(stack.services.database, event_id, clock.from_microseconds(time))

    def pages(cursor, onward):
        page = events.list_events(
            stack.services, SYSTEM, EventQuery(customer=customer.id, limit=2, cursor=cursor)
        )
        return [
            [each.id for each in page.data],
            *(pages(at, onward) if (at := getattr(page, onward)) else []),
        ]

    wanted = [[one, other] for (_, one), (_, other) in zip(made[::2], made[1::2], strict=True)]
    assert pages(None, "next_cursor") == pages(paging.OLDEST, "previous_cursor")[::-1] == wanted


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_no_chunk_of_events_is_found_by_sorting_them_all(start_stack, sink):
    """Neither with the worker's settings, nor for a customer whom the statistics do not know."""
    stack = start_stack(workers=0)
    customer, database = stack.customer(), stack.services.database
    for customer.id in ("known0", "long0"):
        customer.endpoint(sink.hook())
    seed.log(database, range(3000), "known", 1, "succeeded")
    with mock.patch.object(seed, "settle"):
        seed.log(database, range(3000, 6000), "long", 1, "succeeded")
    late = tables.endpoints.c.id == customer.endpoint(sink.hook())["id"]
    with closing(Services(stack.services.settings, for_worker=True)) as worker:
        with watching(worker) as (statements, _), worker.database.write() as connection:
            endpoint = EndpointRow.one(connection, EndpointRow.select().where(late))
            wanted = selections.Selection(include=("unrouted",)).wanted_events(SYSTEM, clock.now())
            every = days.between(connection)
            _, cursor = unrouted.send_some(connection, endpoint, wanted, every, None, "ada")
            unrouted.send_some(connection, endpoint, wanted, every, cursor, "ada")
            events.list_events(worker, SYSTEM, EventQuery(customer="long0"))
        chunks = [each for each in statements if "ORDER BY webhook_events" in each[0]]
        assert len(chunks) == 4
        with worker.database.read() as connection:
            assert max(most_rows_sorted(plan_of(connection, *each)) for each in chunks) <= 51


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_no_chunk_of_a_recovery_is_found_by_sorting_all_of_it(start_stack, sink):
    stack = start_stack(workers=0)
    customer, services = stack.customer(), stack.services
    customer.id = "long0"
    endpoint = customer.endpoint(sink.hook(), status="paused")
    seed.log(services.database, range(6000), "long", 1, "skipped")
    begun = stack.api.post(f"/v1/endpoints/{endpoint['id']}/recover", {"since": "2020-01-01T00:00:00Z"})
    with watching(services) as (statements, _):
        while not recoveries.get_run(services, SYSTEM, begun["id"]).done:
            recovery_stages.advance(services, begun["id"])
    chunks = [each for each in statements if each[0].startswith("SELECT webhook_recovered.")]
    with services.database.read() as connection:
        assert [most_rows_sorted(plan_of(connection, *each)) for each in chunks] == [0]
