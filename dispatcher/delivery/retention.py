"""Removes what is older than DISPATCHER_RETENTION_DAYS, in short transactions."""

from typing import Any

from sqlalchemy import Connection, exc, select, tuple_

from dispatcher.base import clock, ids
from dispatcher.base.errors import outage_reason
from dispatcher.base.logs import log
from dispatcher.services import Services
from dispatcher.store import failures
from dispatcher.store.statements import among
from dispatcher.store.tables import deliveries, events, recoveries

_EVENTS_AT_ONCE = 200


def remove_expired(services: Services) -> None:
    """An event stays for as long as any of its deliveries is waiting or in flight."""
    cutoff = clock.after(-services.settings.retention_days * 86400)
    order = events.c["created_at", "id"]
    cursor: tuple[Any, ...] = (clock.EPOCH, "")

    def remove_events(connection: Connection) -> bool:
        nonlocal cursor
        old = select(*order).where(events.c.created_at < cutoff, tuple_(*order) > cursor).order_by(*order)
        # Both locks make a concurrent backfill or resend either come first and be seen, or find nothing.
        rows = connection.execute(old.limit(_EVENTS_AT_ONCE).with_for_update(skip_locked=True)).all()
        try:
            with connection.begin_nested():
                _remove_finished(connection, {row.id for row in rows})
        except exc.DBAPIError as error:
            if failures.is_outage(error):
                raise
            # A damaged row keeps its own chunk, and no later one.
            log.error("retention_skipped", first_event_id=rows[0].id, reason=outage_reason(error))
        cursor = tuple(rows[-1]) if rows else cursor
        return len(rows) == _EVENTS_AT_ONCE

    services.database.in_chunks(remove_events)
    finished = recoveries.delete().where(recoveries.c.finished_at.is_not(None))
    with services.database.write() as connection:
        connection.execute(finished.where(recoveries.c.id < ids.floor("rec", cutoff)))


def _remove_finished(connection: Connection, event_ids: set[str]) -> None:
    theirs = select(*deliveries.c["event_id", "next_attempt_at", "lease_until"]).where(
        among(deliveries.c.event_id, event_ids)
    )
    now = clock.now()
    for delivery in connection.execute(theirs.order_by(deliveries.c.id).with_for_update()):
        if delivery.next_attempt_at or (delivery.lease_until and delivery.lease_until > now):
            event_ids.discard(delivery.event_id)
    connection.execute(events.delete().where(among(events.c.id, event_ids)))
