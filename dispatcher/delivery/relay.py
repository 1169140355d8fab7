"""Fills endpoints' queues from SQL: first tries, retries and resends alike.

It only reads SQL, so SQL never has to know what Redis holds.
"""

import math
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Executable, Row, Text, bindparam, cast, func, or_, select, text

from dispatcher.base import clock
from dispatcher.core import sending
from dispatcher.queues.endpoint_queues import WINDOW, Window
from dispatcher.services import Services
from dispatcher.store.columns import Timestamp
from dispatcher.store.statements import among
from dispatcher.store.tables import IS_WAITING, deliveries, endpoints

_ENDPOINTS_AT_ONCE = 25

_now = bindparam("now", type_=Timestamp())
_its = deliveries.c.endpoint_id == endpoints.c.id
_first_due = (
    select((deliveries.c.id + " " + cast(deliveries.c.size, Text)).label("entry"))
    .where(
        _its,
        deliveries.c.next_attempt_at <= _now,
        or_(deliveries.c.lease_until.is_(None), deliveries.c.lease_until <= _now),
    )
    .order_by(deliveries.c.next_attempt_at, deliveries.c.position)
    .limit(WINDOW)
    .correlate(endpoints)
    .subquery()
)
_next_later = (
    select(deliveries.c.next_attempt_at)
    .where(_its, deliveries.c.next_attempt_at > _now)
    .order_by(deliveries.c.next_attempt_at)
    .limit(1)
)
_WINDOWS: Executable = select(
    *endpoints.c["id", "version", "rate_limit", "max_concurrency", "ordered", "failed_probes", "held_until"],
    # One string for each endpoint, since SQLite has no lateral join.
    select(func.aggregate_strings(_first_due.c.entry, " ")).scalar_subquery().label("due"),
    _next_later.scalar_subquery().label("next_at"),
).where(among(endpoints.c.id, "endpoints"), endpoints.c.status == "active", ~sending.IS_PAUSED)

_line = deliveries.alias("line")
FIRST_IN_LINE = (
    select(_line.c.id)
    .where(_line.c.endpoint_id == endpoints.c.id, text(f"line.{IS_WAITING}"))
    .order_by(_line.c.position, _line.c.id)
    .limit(1)
    .correlate(endpoints)
    .scalar_subquery()
)
_HEADS = (
    select(*deliveries.c["endpoint_id", "id", "size", "next_attempt_at", "lease_until"])
    .select_from(endpoints.join(deliveries, deliveries.c.id == FIRST_IN_LINE))
    .where(among(endpoints.c.id, "endpoints"))
)
_NEWEST_UNTRIED = (
    select(*deliveries.c["id", "size", "next_attempt_at", "lease_until"])
    .where(deliveries.c.endpoint_id == bindparam("endpoint"), text(IS_WAITING), deliveries.c.tries == 0)
    .order_by(deliveries.c.position.desc(), deliveries.c.id.desc())
    .limit(1)
)


def fill_due_queues(services: Services) -> tuple[bool, float | None]:
    """Returns whether it queued anything, and the seconds until it is needed again, if known."""
    endpoint_ids, wait = services.queues.take_due(_ENDPOINTS_AT_ONCE)
    if not endpoint_ids:
        return False, wait
    with services.database.read() as connection:
        windows = _read_windows(connection, endpoint_ids)
    if windows:
        services.queues.enqueue(windows)
    waits = [window.next_in / 1000 for window in windows if window.next_in is not None]
    return any(window.due for window in windows), min(waits + ([] if wait is None else [wait]), default=None)


def _read_windows(connection: Connection, endpoint_ids: list[str]) -> list[Window]:
    now = clock.now()
    rows = connection.execute(_WINDOWS, {"endpoints": endpoint_ids, "now": now}).all()
    heads = {}
    if ordered := [row.id for row in rows if row.ordered]:
        heads = {head.endpoint_id: head for head in connection.execute(_HEADS, {"endpoints": ordered})}
    for row in rows:
        # Every other probe is the newest event or resend, so a run of rejected events holds up no other.
        if not row.ordered and row.failed_probes is not None and row.failed_probes % 2:
            newest = connection.execute(_NEWEST_UNTRIED, {"endpoint": row.id}).first()
            if newest and _available_at(newest) <= now:
                heads[row.id] = newest
    return [_window(row, heads.get(row.id), now) for row in rows]


def _available_at(delivery: Row[Any]) -> datetime:
    available_at: datetime = max(delivery.next_attempt_at, delivery.lease_until or clock.EPOCH)
    return available_at


def _window(endpoint: Row[Any], head: Row[Any] | None, now: datetime) -> Window:
    """With a `head`, that delivery alone may go next."""
    probing = endpoint.failed_probes is not None
    due: list[tuple[str, int]] = []
    size, next_at = WINDOW, None
    if endpoint.held_until and endpoint.held_until > now:
        next_at = endpoint.held_until
    elif head:
        available_at = _available_at(head)
        due, next_at = ([(head.id, head.size)], None) if available_at <= now else ([], available_at)
    elif not endpoint.ordered:
        words = (endpoint.due or "").split()
        due = list(zip(words[::2], map(int, words[1::2]), strict=True))
        next_at = endpoint.next_at
        # About two seconds' worth: a longer window would only go stale while it waits.
        size = 1 if probing else min(WINDOW, math.ceil(2 * (endpoint.rate_limit or WINDOW)))
    return Window(
        endpoint=endpoint.id,
        version=endpoint.version,
        interval=1000 / endpoint.rate_limit if endpoint.rate_limit else 0,
        concurrency=1 if probing or endpoint.ordered else endpoint.max_concurrency,
        due=due[:size],
        more=len(due) >= size,
        probing=probing,
        next_in=next_at and (next_at - now).total_seconds() * 1000,
    )
