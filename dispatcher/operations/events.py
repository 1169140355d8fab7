"""Reading events, and erasing their payloads."""

from msgspec import Raw, structs
from sqlalchemy import select

from dispatcher.base import clock
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, EventQuery
from dispatcher.core import audit, lifecycle
from dispatcher.core.access import Actor, find, visible
from dispatcher.operations.reports import verdicts
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.rows import EventHead, EventRow
from dispatcher.store.statements import rarely_false
from dispatcher.store.tables import attempts, deliveries, event_references, events
from dispatcher.views import Event, EventDetail, Page


def get(services: Services, actor: Actor, event_id: str) -> EventDetail:
    with services.database.read() as connection:
        row = find(connection, actor, EventRow, event_id)
        data = row.data or b"null"
        if row.customer_id == SYSTEM_CUSTOMER:  # Our notices quote endpoints' URLs.
            data = actor.url(data.decode()).encode()
        return EventDetail(
            **structs.asdict(view_event(row)),
            data=Raw(data),
            correlation_id=row.correlation_id,
            verdicts=verdicts.explain(connection, actor, row),
        )


def list_events(
    services: Services, actor: Actor, query: EventQuery, *, with_notices: bool = True
) -> Page[Event]:
    statement = EventHead.select().where(
        visible(actor, events, query.customer), *paging.matching(query, type=events.c.type)
    )
    if not with_notices:
        statement = statement.where(rarely_false(events.c.customer_id != SYSTEM_CUSTOMER))
    order = [events.c.created_at, events.c.id]
    if query.reference:
        statement = statement.join(event_references)
        statement = statement.where(event_references.c.reference == query.reference)
        order = [event_references.c.created_at, event_references.c.event_id]
    if query.since:
        statement = statement.where(order[0] >= query.since)
    if query.until:
        statement = statement.where(order[0] < query.until)
    with services.database.read() as connection:
        return paging.page(connection, EventHead, statement, order, query, view_event)


def erase(services: Services, actor: Actor, event_id: str) -> None:
    """Removes the payload, and the responses, which may quote it. The history stays."""
    its_deliveries = deliveries.c.event_id == event_id
    with services.database.write() as connection:
        event = find(connection, actor, EventHead, event_id, lock=True)
        actor.require("administer")
        if event.erased_at:
            return
        connection.execute(
            events.update().where(events.c.id == event_id).values(data=None, erased_at=clock.now())
        )
        # First, so that an attempt being recorded either sees the flag or is wiped below.
        lifecycle.erase(connection, event_id)
        connection.execute(
            attempts.update()
            .where(attempts.c.delivery_id.in_(select(deliveries.c.id).where(its_deliveries)))
            .values(response_body=None, response_headers=None)
        )
        audit.record(connection, actor, "event.erased", customer=event.customer_id, target=event_id)


def view_event(row: EventHead) -> Event:
    return row.to(Event, customer=row.customer_id, references=row.references or [])
