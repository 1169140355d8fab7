"""Fills endpoints' queues from SQL: first tries, retries and resends alike.

It only reads SQL, so SQL never has to know what Redis holds.
"""

import math
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    ScalarSelect,
    Select,
    Text,
    bindparam,
    case,
    cast,
    func,
    or_,
    select,
)

from dispatcher.common import clock
from dispatcher.contract.consuming import MOST_AT_ONCE, Batch
from dispatcher.db.columns import Timestamp
from dispatcher.db.database import Database
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.isolation import isolating, successes
from dispatcher.db.partitions import locating, pruning
from dispatcher.db.records import Record
from dispatcher.db.rows import IS_SENT_TO, RATE_LIMIT, WAITING_DELIVERY
from dispatcher.db.statements import among
from dispatcher.db.tables import deliveries, endpoints, events
from dispatcher.engine import batches, pausing, schedule
from dispatcher.engine.schedule import Waiting
from dispatcher.engine.services import Services
from dispatcher.queues.endpoint_queues import ShardQueues, Window
from dispatcher.queues.scripts import WINDOW

# Few, because fresh work that arrives meanwhile waits until these endpoints' windows have been read.
_ENDPOINTS_AT_ONCE = 25
_FEWEST_FROM_A_SHARD = 5

_now = bindparam("now", type_=Timestamp())
_its = deliveries.c.endpoint_id == endpoints.c.id
_entry = deliveries.c.id + " " + cast(deliveries.c.size, Text)
# In place of an ordered endpoint's delivery that may not go yet, and so holds up those behind it.
_NOT_YET = "-"


def _joined(entries: Select[Any]) -> ScalarSelect[str]:
    """One string for each endpoint, since SQLite has no lateral join."""
    window = entries.limit(WINDOW).correlate(endpoints).subquery()
    return select(func.aggregate_strings(window.c[0], " ")).scalar_subquery()


def _in_line(column: ColumnElement[Any]) -> Select[Any]:
    return select(column).where(_its, WAITING_DELIVERY).order_by(deliveries.c.position, deliveries.c.id)


_first_in_line = _in_line(case((schedule.IS_AVAILABLE, _entry), else_=_NOT_YET))
_first_due = (
    select(_entry)
    .where(_its, schedule.IS_AVAILABLE)
    .order_by(deliveries.c.next_attempt_at, deliveries.c.position)
)
_is_leased = deliveries.c.lease_until > deliveries.c.next_attempt_at
_head_at = _in_line(case((_is_leased, deliveries.c.lease_until), else_=deliveries.c.next_attempt_at)).limit(1)
_next_later = (
    select(deliveries.c.next_attempt_at)
    .where(_its, WAITING_DELIVERY, deliveries.c.next_attempt_at > _now)
    .order_by(deliveries.c.next_attempt_at)
    .limit(1)
)


class _Endpoint(Record, frozen=True):
    table = endpoints
    computed = {
        "due": case((endpoints.c.ordered, _joined(_first_in_line)), else_=_joined(_first_due)),
        "next_at": case(
            (endpoints.c.ordered, _head_at.scalar_subquery()), else_=_next_later.scalar_subquery()
        ),
        "rate_limit": RATE_LIMIT,
    }

    id: str
    customer_id: str
    version: int
    rate_limit: float | None
    max_concurrency: int
    ordered: bool
    failed_probes: int | None
    held_until: datetime | None
    batch: dict[str, Any] | None
    batch_limit: int | None
    batch_limit_ends_at: datetime | None
    due: str | None
    next_at: datetime | None


_ENDPOINTS = _Endpoint.select().where(
    among(endpoints.c.id, "endpoints"), endpoints.c.status == "active", IS_SENT_TO, ~pausing.IS_PAUSED
)
_is_test = select(events.c.test).where(events.c.id == deliveries.c.event_id).scalar_subquery()
_ANY_TEST = select(deliveries.c.id).where(among(deliveries.c.id, "deliveries"), _is_test).limit(1)
_NEWEST_UNTRIED = (
    Waiting.select()
    .where(deliveries.c.endpoint_id == bindparam("endpoint"), WAITING_DELIVERY, deliveries.c.tries == 0)
    .where(or_(deliveries.c.deliver_at.is_(None), deliveries.c.deliver_at <= _now))
    .order_by(deliveries.c.position.desc(), deliveries.c.id.desc())
    .limit(1)
)


class Relay:
    """One worker's. Its shards share their statements, and so use one connection between them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._windows_of = GroupCommit(self._read, limit=_ENDPOINTS_AT_ONCE, weigh=len)

    def fill_due_queues(self, shard: ShardQueues) -> tuple[bool, float | None]:
        """Returns whether it queued anything, and the seconds until it is needed again, if known."""
        most = max(_ENDPOINTS_AT_ONCE // len(self._services.queues.shards()), _FEWEST_FROM_A_SHARD)
        endpoint_ids, wait = shard.take_due(most)
        if not endpoint_ids:
            return False, wait
        found = self._windows_of(endpoint_ids)
        windows = [each for each in successes(found, endpoint_ids, "endpoint_id") if each]
        if windows:
            shard.enqueue(windows)
        delays = (each for window in windows for each in (window.next_in, window.batch_in))
        waits = [each / 1000 for each in delays if each is not None] + ([] if wait is None else [wait])
        return any(window.due for window in windows), min(waits, default=None)

    def _read(self, of_shards: list[list[str]]) -> list[list[Window | Exception | None]]:
        endpoint_ids = [each for theirs in of_shards for each in theirs]
        found = iter(isolating(partial(_read_windows, self._services.database), endpoint_ids))
        return [list(islice(found, len(theirs))) for theirs in of_shards]


def _read_windows(database: Database, endpoint_ids: list[str]) -> list[Window | None]:
    """None for an endpoint that may not be sent to."""
    now = clock.now()
    with database.read() as connection:
        found = _Endpoint.all(connection, _ENDPOINTS, {"endpoints": endpoint_ids, "now": now})
        probes = {}
        for endpoint in found:
            # Every other probe is the newest event or resend, so a run of rejected events holds up no other.
            if not endpoint.ordered and endpoint.failed_probes is not None and endpoint.failed_probes % 2:
                newest = Waiting.first(connection, _NEWEST_UNTRIED, {"endpoint": endpoint.id, "now": now})
                if newest and newest.available_at <= now:
                    probes[endpoint.id] = newest
        windows = {endpoint.id: _window(endpoint, probes.get(endpoint.id), now) for endpoint in found}
        for endpoint in found:
            if endpoint.batch and windows[endpoint.id].due and endpoint.failed_probes is None:
                _form_batches(connection, endpoint, Batch(**endpoint.batch), windows[endpoint.id])
    return [windows.get(each) for each in endpoint_ids]


def _window(endpoint: _Endpoint, probe: Waiting | None, now: datetime) -> Window:
    """With a `probe`, that delivery alone may go next."""
    probing = endpoint.failed_probes is not None
    due: list[tuple[str, int]] = []
    size, next_at = WINDOW, None
    if endpoint.held_until and endpoint.held_until > now:
        next_at = endpoint.held_until
    elif probe:
        due = [(probe.id, probe.size)]
    else:
        words = list(takewhile(lambda word: word != _NOT_YET, (endpoint.due or "").split()))
        due = list(zip(words[::2], map(int, words[1::2]), strict=True))
        next_at = None if endpoint.ordered and due else endpoint.next_at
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
        ordered=endpoint.ordered,
        next_in=(next_at - now).total_seconds() * 1000 if next_at else None,
    )


def _form_batches(connection: Connection, endpoint: _Endpoint, batch: Batch, window: Window) -> None:
    """Leaves in the window only the first delivery of each batch that is ready. Its job takes the rest."""
    most = batch.max_events * min(window.concurrency, WINDOW, MOST_AT_ONCE // batch.max_events)
    waiting = schedule.available(connection, endpoint.id, endpoint.ordered, most)
    window.due, window.more = [], len(waiting) == most
    while waiting and len(window.due) < window.concurrency:
        group = batches.fitting(waiting[: batch.max_events], batches.limit_of(endpoint)) or waiting[:1]
        waiting = waiting[len(group) :]
        is_full = bool(waiting) or len(group) == batch.max_events
        wait = batch.max_wait - (clock.now() - min(each.next_attempt_at for each in group)).total_seconds()
        # A retry or a resend goes when the log says that it will, and someone is watching a test.
        if (
            is_full
            or wait <= 0
            or any(each.trigger != "first" for each in group)
            or _has_test(connection, [each.id for each in group])
        ):
            window.due.append((group[0].id, sum(each.size for each in group)))
        else:
            window.batch_in = min(wait * 1000, window.batch_in or math.inf)


def _has_test(connection: Connection, delivery_ids: list[str]) -> bool:
    with pruning.within(connection, locating.by_ids(delivery_ids)):
        return bool(connection.scalar(_ANY_TEST, {"deliveries": delivery_ids}))
