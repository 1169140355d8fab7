"""The events that an endpoint wants now, and was never sent."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, func, or_, select, tuple_

from dispatcher.common import clock
from dispatcher.common.pacing import paced
from dispatcher.contract.environments import environment_of, is_system
from dispatcher.db import paging
from dispatcher.db.partitions import days, pruning
from dispatcher.db.rows import EndpointRow, EventRow, has_url_of
from dispatcher.db.statements import of_types, unindexed
from dispatcher.db.tables import deliveries, endpoints, events
from dispatcher.engine import endpoint_filters, lifecycle, routing, shapes
from dispatcher.engine.access import not_erased
from dispatcher.engine.filters import Payload
from dispatcher.operations.events.events import view_event

# It reads payloads, which may be 1 MiB each.
_EVENTS_AT_ONCE = 50

# An event's time in microseconds, and its id.
Cursor = tuple[int, str] | None


def count(
    connection: Connection, endpoint: EndpointRow, wanted: ColumnElement[bool], in_days: list[int]
) -> int:
    statement = _missed(endpoint, wanted)
    if not (endpoint.filter or endpoint.channels or is_system(endpoint.customer_id)):
        return days.count(connection, statement.with_only_columns(func.count()), events, in_days)
    total, cursor = 0, None
    while True:
        drafts, cursor = _passing(connection, statement, cursor, endpoint, in_days)
        total += len(drafts)
        if cursor is None:
            return total


def send_some(
    connection: Connection,
    endpoint: EndpointRow,
    wanted: ColumnElement[bool],
    in_days: list[int],
    cursor: Cursor,
    actor: str,
) -> tuple[list[str], Cursor]:
    """Returns the new deliveries, and where to go on."""
    # Of two recoveries of one endpoint the second waits, so that it sees what the first has made.
    connection.execute(
        select(endpoints.c.id).where(endpoints.c.id == endpoint.id).with_for_update(key_share=True)
    )
    # The shared lock keeps a payload from being erased until its new delivery can be seen.
    missed = _missed(endpoint, wanted).with_for_update(read=True, of=events)
    drafts, cursor = _passing(connection, missed, cursor, endpoint, in_days)
    return lifecycle.create(connection, [each.to(endpoint) for each in drafts], "recover", actor), cursor


def _missed(endpoint: EndpointRow, wanted: ColumnElement[bool]) -> Select[Any]:
    """An event that arrived through a deleted endpoint on the same URL was not missed."""
    predecessors = select(endpoints.c.id).where(
        endpoints.c.customer_id == endpoint.customer_id,
        endpoints.c.status == "deleted",
        has_url_of(endpoint),
    )
    arrived = (deliveries.c.status == "succeeded") & deliveries.c.endpoint_id.in_(predecessors)
    routed = select(deliveries.c.id).where(
        deliveries.c.event_id == events.c.id, unindexed(or_(deliveries.c.endpoint_id == endpoint.id, arrived))
    )
    return EventRow.select().where(
        wanted,
        events.c.customer_id == endpoint.customer_id,
        ~events.c.test,
        not_erased(events),
        events.c.erased_at.is_(None),
        of_types(events.c.type, endpoint.event_types),
        routed.limit(1).scalar_subquery().is_(None),
    )


def _passing(
    connection: Connection, statement: Select[Any], cursor: Cursor, endpoint: EndpointRow, in_days: list[int]
) -> tuple[list[routing.Draft], Cursor]:
    """The events of a chunk that can be read and meet the endpoint's filter, and the next chunk's cursor."""
    order = [events.c.created_at, events.c.id]
    if cursor:
        statement = statement.where(tuple_(*order) > (clock.from_microseconds(cursor[0]), cursor[1]))

    def read_day(step: days.Step, most: int) -> Sequence[Row[Any]]:
        with pruning.within(connection, step.days):
            return paging.first(connection, statement.where(step.has_time(events.c.created_at)), order, most)

    found, end = days.first_rows(in_days, cursor[0] if cursor else 0, _EVENTS_AT_ONCE, read_day)
    rows = [EventRow(*row[: -len(order)]) for row in found]
    environment, theirs = environment_of(endpoint.customer_id), shapes.of_events(connection, rows)
    readable = {name for name in theirs if all(isinstance(each, bytes) for each in theirs[name].values())}
    drafts = (
        routing.Draft(environment, view_event(row), theirs[row.id], partition_key=row.partition_key)
        for row in rows
        if row.id in readable
    )
    passes_over = endpoint_filters.of(connection, [endpoint])[endpoint.id].reason_to_pass_over
    passing = [
        each
        for each in paced(drafts)
        if not passes_over(endpoint.customer_id, each.event, Payload(each.shapes[each.to(endpoint).version]))
    ]
    if len(rows) < _EVENTS_AT_ONCE:
        return passing, (end, "") if end else None
    return passing, (clock.to_microseconds(rows[-1].created_at), rows[-1].id)
