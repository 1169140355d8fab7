"""Fills endpoints' queues from SQL: first tries, retries and resends alike.

It only reads SQL, so SQL never has to know what Redis holds.
"""

import math
from datetime import datetime
from functools import partial

from sqlalchemy import Text, bindparam, cast, func, or_, select, text

from dispatcher.base import clock
from dispatcher.core import schedule, sending
from dispatcher.queues.endpoint_queues import WINDOW, Window
from dispatcher.services import Services
from dispatcher.store.columns import Timestamp
from dispatcher.store.database import Database
from dispatcher.store.isolation import isolating, successes
from dispatcher.store.records import Record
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


class _Line(Record, frozen=True):
    table = endpoints
    computed = {
        # One string for each endpoint, since SQLite has no lateral join.
        "due": select(func.aggregate_strings(_first_due.c.entry, " ")).scalar_subquery(),
        "next_at": _next_later.scalar_subquery(),
    }

    id: str
    customer_id: str
    version: int
    rate_limit: float | None
    max_concurrency: int
    ordered: bool
    failed_probes: int | None
    held_until: datetime | None
    due: str | None
    next_at: datetime | None


class _Head(Record, frozen=True):
    table = deliveries

    endpoint_id: str
    id: str
    size: int
    next_attempt_at: datetime
    lease_until: datetime | None

    @property
    def available_at(self) -> datetime:
        return max(self.next_attempt_at, self.lease_until or clock.EPOCH)


_LINES = _Line.select().where(
    among(endpoints.c.id, "endpoints"), endpoints.c.status == "active", ~sending.IS_PAUSED
)
_HEADS = (
    select(*_Head.columns())
    .select_from(endpoints.join(deliveries, deliveries.c.id == schedule.FIRST_IN_LINE))
    .where(among(endpoints.c.id, "endpoints"))
)
_NEWEST_UNTRIED = (
    _Head.select()
    .where(deliveries.c.endpoint_id == bindparam("endpoint"), text(IS_WAITING), deliveries.c.tries == 0)
    .order_by(deliveries.c.position.desc(), deliveries.c.id.desc())
    .limit(1)
)


def fill_due_queues(services: Services) -> tuple[bool, float | None]:
    """Returns whether it queued anything, and the seconds until it is needed again, if known."""
    endpoint_ids, wait = services.queues.take_due(_ENDPOINTS_AT_ONCE)
    if not endpoint_ids:
        return False, wait
    found = isolating(partial(_read_windows, services.database), endpoint_ids)
    windows = [each for each in successes(found, endpoint_ids, "endpoint_id") if each]
    if windows:
        services.queues.enqueue(windows)
    waits = [window.next_in / 1000 for window in windows if window.next_in is not None]
    return any(window.due for window in windows), min(waits + ([] if wait is None else [wait]), default=None)


def _read_windows(database: Database, endpoint_ids: list[str]) -> list[Window | None]:
    """None for an endpoint that may not be sent to."""
    now = clock.now()
    with database.read() as connection:
        lines = _Line.all(connection, _LINES, {"endpoints": endpoint_ids, "now": now})
        heads = {}
        if ordered := [line.id for line in lines if line.ordered]:
            heads = {head.endpoint_id: head for head in _Head.all(connection, _HEADS, {"endpoints": ordered})}
        for line in lines:
            # Every other probe is the newest event or resend, so a run of rejected events holds up no other.
            if not line.ordered and line.failed_probes is not None and line.failed_probes % 2:
                newest = _Head.first(connection, _NEWEST_UNTRIED, {"endpoint": line.id})
                if newest and newest.available_at <= now:
                    heads[line.id] = newest
    windows = {line.id: _window(line, heads.get(line.id), now) for line in lines}
    return [windows.get(each) for each in endpoint_ids]


def _window(endpoint: _Line, head: _Head | None, now: datetime) -> Window:
    """With a `head`, that delivery alone may go next."""
    probing = endpoint.failed_probes is not None
    due: list[tuple[str, int]] = []
    size, next_at = WINDOW, None
    if endpoint.held_until and endpoint.held_until > now:
        next_at = endpoint.held_until
    elif head:
        available_at = head.available_at
        due, next_at = ([(head.id, head.size)], None) if available_at <= now else ([], available_at)
    elif not endpoint.ordered:
        words = (endpoint.due or "").split()
        due = list(zip(words[::2], map(int, words[1::2]), strict=True))
        next_at = endpoint.next_at
        # About two seconds' worth: a longer window would only go stale while it waits.
        size = 1 if probing else min(WINDOW, math.ceil(2 * (endpoint.rate_limit or WINDOW)))
    return Window(
        endpoint=endpoint.id,
        customer=endpoint.customer_id,
        version=endpoint.version,
        interval=1000 / endpoint.rate_limit if endpoint.rate_limit else 0,
        concurrency=1 if probing or endpoint.ordered else endpoint.max_concurrency,
        due=due[:size],
        more=len(due) >= size,
        probing=probing,
        next_in=(next_at - now).total_seconds() * 1000 if next_at else None,
    )
