"""Removes events that are past the installation's or their customer's retention, in short transactions."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, exc, exists, select, tuple_

from dispatcher.common import clock, ids, pacing
from dispatcher.common.errors import outage_reason
from dispatcher.common.logs import log
from dispatcher.db import failures, paging
from dispatcher.db.statements import among, rarely_false
from dispatcher.db.tables import customers, deliveries, events, past_states, recoveries
from dispatcher.engine import lifecycle, recovered, schedule
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries import expiry

EVENTS_AT_ONCE = 200


def cutoff_for(days: float) -> datetime:
    return clock.after(-days * 86400)


def remove_expired(services: Services) -> None:
    """A scheduled event's age counts from its time."""
    cutoff = cutoff_for(services.settings.retention_days)
    _remove_before(services, cutoff)
    for customer_id, days in customers_past(services, customers.c.retention_days):
        _remove_before(services, cutoff_for(days), events.c.customer_id == customer_id)
    finished = recoveries.delete().where(recoveries.c.finished_at.is_not(None))
    with services.database.write() as connection:
        connection.execute(finished.where(recoveries.c.id < ids.floor("rec", cutoff)))
        connection.execute(past_states.delete().where(past_states.c.until < cutoff))


def customers_past(
    services: Services, days: Column[Any], *conditions: ColumnElement[bool]
) -> Iterator[tuple[str, float]]:
    """Those who have an event older than their own `days`. Customers with the same number share a query."""
    with services.database.read() as connection:
        periods = connection.scalars(select(days).where(days.is_not(None)).distinct()).all()
    for period in periods:
        old = exists().where(
            events.c.customer_id == customers.c.id, events.c.created_at < cutoff_for(period), *conditions
        )
        with services.database.read() as connection:
            found = connection.scalars(select(customers.c.id).where(days == period, old)).all()
        yield from ((customer_id, period) for customer_id in found)


def expire(connection: Connection, event_ids: Collection[str]) -> set[str]:
    """Cancels what still waits of these events, which the caller has locked. Returns those that can go now.

    The others go in a later round, so that an attempt in flight is recorded and the cause can be read.
    """
    theirs = select(*deliveries.c["id", "event_id", "next_attempt_at", "lease_until"]).where(
        among(deliveries.c.event_id, event_ids)
    )
    now = clock.now()
    unfinished = [
        delivery
        for delivery in connection.execute(theirs.order_by(deliveries.c.id).with_for_update())
        if delivery.next_attempt_at or (delivery.lease_until and delivery.lease_until > now)
    ]
    overdue = unfinished if unfinished and expiry.earliest(connection) <= now else []
    for some in pacing.chunks(((each.id, 1) for each in overdue), lifecycle.CHUNK):
        if count := lifecycle.withdraw(connection, among(deliveries.c.id, some), schedule.EXPIRED):
            log.warning("deliveries_expired", count=count)
    return set(event_ids) - {each.event_id for each in unfinished}


def _remove_before(services: Services, cutoff: datetime, *conditions: ColumnElement[bool]) -> None:
    order = events.c["created_at", "id"]
    cursor: tuple[Any, ...] = (clock.EPOCH, "")

    def remove_events(connection: Connection) -> bool:
        nonlocal cursor
        old = select(events.c.id).where(events.c.created_at < cutoff, tuple_(*order) > cursor, *conditions)
        old = old.where(rarely_false(events.c.deliver_at.is_(None) | (events.c.deliver_at < cutoff)))
        # Both locks make a concurrent backfill or resend either come first and be seen, or find nothing.
        rows = paging.first(connection, old.with_for_update(skip_locked=True), list(order), EVENTS_AT_ONCE)
        try:
            with connection.begin_nested():
                finished = expire(connection, [row.id for row in rows])
                recovered.freeze_outcomes(connection, among(deliveries.c.event_id, finished))
                connection.execute(events.delete().where(among(events.c.id, finished)))
        except exc.DBAPIError as error:
            if failures.is_outage(error):
                raise
            # A damaged row keeps its own chunk, and no later one.
            log.error("retention_skipped", first_event_id=rows[0].id, reason=outage_reason(error))
        cursor = tuple(rows[-1][-2:]) if rows else cursor
        return len(rows) == EVENTS_AT_ONCE

    services.database.in_chunks(remove_events)
