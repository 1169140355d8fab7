"""Removes what is older than DISPATCHER_RETENTION_DAYS and thins the charts' rows, in short transactions."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import Connection, select, tuple_

from dispatcher.base import clock, ids
from dispatcher.operations.reports import stats
from dispatcher.services import Services
from dispatcher.store.statements import add_many, among
from dispatcher.store.tables import deliveries, events, recoveries, traffic

_EVENTS_AT_ONCE = 200
_ROWS_AT_ONCE = 2000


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
        expired = {row.id for row in rows}
        theirs = select(*deliveries.c["event_id", "next_attempt_at", "lease_until"]).where(
            among(deliveries.c.event_id, expired)
        )
        now = clock.now()
        for delivery in connection.execute(theirs.order_by(deliveries.c.id).with_for_update()):
            if delivery.next_attempt_at or (delivery.lease_until and delivery.lease_until > now):
                expired.discard(delivery.event_id)
        connection.execute(events.delete().where(among(events.c.id, expired)))
        cursor = tuple(rows[-1]) if rows else cursor
        return len(rows) == _EVENTS_AT_ONCE

    def remove_summaries(connection: Connection) -> bool:
        finished = recoveries.c.finished_at.is_not(None)
        connection.execute(recoveries.delete().where(recoveries.c.id < ids.floor("rec", cutoff), finished))
        key = traffic.primary_key.columns
        old = select(*key).where(traffic.c.minute < stats.minute_of(clock.now() - stats.TRAFFIC_KEPT))
        removing = traffic.delete().where(tuple_(*key).in_(old.limit(_ROWS_AT_ONCE).correlate(None)))
        return connection.execute(removing).rowcount == _ROWS_AT_ONCE

    services.database.in_chunks(remove_events)
    services.database.in_chunks(remove_summaries)
    services.database.in_chunks(_merge_traffic)


def _merge_traffic(connection: Connection) -> bool:
    """Keeps a week's chart to a few hundred rows. Minutes that this misses still add up correctly."""
    off_the_chart = stats.minute_of(clock.now()) - 65
    key = traffic.primary_key.columns
    minutes = [each for each in range(off_the_chart - 120, off_the_chart) if each % stats.MERGED_MINUTES]
    old = select(*key).where(traffic.c.minute.in_(minutes)).limit(_ROWS_AT_ONCE).correlate(None)
    rows = connection.execute(traffic.delete().where(tuple_(*key).in_(old)).returning(traffic)).all()
    merged: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for row in rows:
        amounts = {name: getattr(row, name) for name in ("succeeded", "failed", "duration_ms")}
        merged[row.endpoint_id, row.minute - row.minute % stats.MERGED_MINUTES].update(amounts)
    if merged:
        sums = [{"endpoint_id": each, "minute": at, **merged[each, at]} for each, at in sorted(merged)]
        add_many(connection, traffic, sums)
    return len(rows) == _ROWS_AT_ONCE
