"""Reading events, and erasing their payloads."""

from typing import Any

from msgspec import Raw, structs
from sqlalchemy import Row, select

from dispatcher.base import clock
from dispatcher.contract.inputs import EventQuery
from dispatcher.core import audit, schedule
from dispatcher.core.access import Actor, find, visible
from dispatcher.operations.reports import verdicts
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.tables import attempts, deliveries, event_references, events
from dispatcher.views import Event, EventDetail, Page

_WITHOUT_DATA = select(*(column for column in events.c if column.name not in ("data", "passed_over")))


def get(services: Services, actor: Actor, event_id: str) -> EventDetail:
    with services.database.read() as connection:
        row = find(connection, actor, events, event_id)
        return EventDetail(
            **structs.asdict(view_event(row)),
            data=Raw(row.data or b"null"),
            correlation_id=row.correlation_id,
            verdicts=verdicts.explain(connection, row),
        )


def list_events(services: Services, actor: Actor, query: EventQuery) -> Page[Event]:
    statement = _WITHOUT_DATA.where(
        visible(actor, events, query.customer), *paging.matching(query, type=events.c.type)
    )
    order = [events.c.created_at, events.c.id]
    if query.reference:
        statement = statement.join(event_references).add_columns(event_references.c.event_id)
        statement = statement.where(event_references.c.reference == query.reference)
        order = [event_references.c.created_at, event_references.c.event_id]
    if query.since:
        statement = statement.where(order[0] >= query.since)
    if query.until:
        statement = statement.where(order[0] < query.until)
    with services.database.read() as connection:
        return paging.page(connection, statement, order, query, view_event)


def erase(services: Services, actor: Actor, event_id: str) -> None:
    """Removes the payload, and the responses, which may quote it. The history stays."""
    its_deliveries = deliveries.c.event_id == event_id
    with services.database.write() as connection:
        event = find(connection, actor, events, event_id, _WITHOUT_DATA, lock=True)
        actor.require("administer")
        if event.erased_at:
            return
        connection.execute(
            events.update().where(events.c.id == event_id).values(data=None, erased_at=clock.now())
        )
        # First, so that an attempt being recorded either sees the flag or is wiped below.
        connection.execute(deliveries.update().where(its_deliveries).values(erased=True))
        schedule.withdraw(connection, its_deliveries, schedule.PAYLOAD_ERASED)
        connection.execute(
            attempts.update()
            .where(attempts.c.delivery_id.in_(select(deliveries.c.id).where(its_deliveries)))
            .values(response_body=None, response_headers=None)
        )
        audit.record(connection, actor, "event.erased", customer=event.customer_id, target=event_id)


def view_event(row: Row[Any]) -> Event:
    return Event(
        id=row.id,
        customer=row.customer_id,
        type=row.type,
        timestamp=row.timestamp,
        idempotency_key=row.idempotency_key,
        references=row.references or [],
        test=row.test,
        created_at=row.created_at,
        erased_at=row.erased_at,
    )
