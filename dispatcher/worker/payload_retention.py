"""Erases payloads that are kept for less time than their history.

A sweep goes on from where the last one ended, so what was erased is not read again. A payload that
cannot go when the sweep passes is noted, and looked at again by itself.
"""

from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, exc, func, literal, select, tuple_

from dispatcher.common import clock
from dispatcher.common.errors import outage_reason
from dispatcher.common.logs import log
from dispatcher.db import failures, paging
from dispatcher.db.columns import Timestamp
from dispatcher.db.maintenance_tables import spared_payloads
from dispatcher.db.statements import among, rarely_false, upsert
from dispatcher.db.tables import customers, events, state
from dispatcher.engine.services import Services
from dispatcher.operations.events.events import erase_payloads
from dispatcher.worker.retention import EVENTS_AT_ONCE, customers_past, cutoff_for, expire

_SWEPT_TO = "payloads_swept_to"
# An event is dated before it is committed, so a sweep takes nothing this recent for settled.
_SETTLED_AFTER = 3600


def erase_expired(services: Services) -> None:
    database = services.database
    database.in_chunks(partial(_erase_spared, clock.now()))
    if days := services.settings.payload_retention_days:
        with database.read() as connection:
            start = connection.scalar(select(state.c.value).where(state.c.name == _SWEPT_TO))
        end = _sweep(services, datetime.fromisoformat(start) if start else None, days)
        with database.write() as connection:
            row = {"name": _SWEPT_TO, "value": end.isoformat()}
            adding = upsert(connection, state).values(row)
            connection.execute(adding.on_conflict_do_update(index_elements=[state.c.name], set_=row))
    swept_to = customers.c.payloads_swept_to
    is_ahead = events.c.created_at >= func.coalesce(swept_to, literal(clock.EPOCH, Timestamp()))
    for customer_id, days in customers_past(services, customers.c.payload_retention_days, is_ahead):
        theirs = customers.c.id == customer_id
        with database.read() as connection:
            since = connection.scalar(select(swept_to).where(theirs))
        end = _sweep(services, since, days, events.c.customer_id == customer_id)
        with database.write() as connection:
            connection.execute(customers.update().where(theirs).values({swept_to: end}))


def _sweep(
    services: Services, start: datetime | None, days: float, *conditions: ColumnElement[bool]
) -> datetime:
    """Returns where the next may start."""
    order, cutoff = events.c["created_at", "id"], cutoff_for(days)
    cursor: tuple[Any, ...] = (start or clock.EPOCH, "")
    old = select(*order, events.c.deliver_at).where(
        events.c.created_at < cutoff, rarely_false(events.c.erased_at.is_(None)), *conditions
    )

    def erase_some(connection: Connection) -> bool:
        nonlocal cursor
        rows = paging.first(connection, old.where(tuple_(*order) > cursor), list(order), EVENTS_AT_ONCE)
        now = clock.now()
        # A scheduled event's age counts from its time.
        due = {row.id: (row.deliver_at or row.created_at) + (now - cutoff) for row in rows}
        erased = _erase_finished(connection, [each for each in due if due[each] <= now])
        if spared := [{"event_id": each, "due_at": due[each]} for each in sorted(due.keys() - erased)]:
            connection.execute(upsert(connection, spared_payloads).on_conflict_do_nothing(), spared)
        cursor = tuple(rows[-1][:2]) if rows else cursor
        return len(rows) == EVENTS_AT_ONCE

    services.database.in_chunks(erase_some)
    return min(cutoff, clock.after(-_SETTLED_AFTER))


def _erase_spared(began: datetime, connection: Connection) -> bool:
    """Returns whether to call again."""
    spared = spared_payloads.c
    due = select(spared.event_id).where(spared.due_at < began).order_by(spared.due_at)
    found = connection.scalars(due.limit(EVENTS_AT_ONCE).with_for_update(skip_locked=True)).all()
    whole = select(events.c.id).where(among(events.c.id, found), events.c.erased_at.is_(None))
    left = set(connection.scalars(whole))
    left -= _erase_finished(connection, list(left))
    connection.execute(spared_payloads.delete().where(among(spared.event_id, set(found) - left)))
    connection.execute(spared_payloads.update().where(among(spared.event_id, left)), {"due_at": began})
    return len(found) == EVENTS_AT_ONCE


def _erase_finished(connection: Connection, event_ids: list[str]) -> set[str]:
    """Returns those that it erased."""
    whole = select(events.c.id).where(among(events.c.id, event_ids), events.c.erased_at.is_(None))
    try:
        with connection.begin_nested():
            locked = connection.scalars(whole.with_for_update(skip_locked=True)).all()
            erase_payloads(connection, finished := expire(connection, locked))
    except exc.DBAPIError as error:
        if failures.is_outage(error):
            raise
        log.error("retention_skipped", first_event_id=event_ids[0], reason=outage_reason(error))
        return set()
    return finished
