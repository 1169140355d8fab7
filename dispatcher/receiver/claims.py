"""One processor's hold on one event at a time. Every change checks that the hold is still its own."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, case, exists, select, update

from dispatcher.base import clock
from dispatcher.receiver.tables import events, pauses
from dispatcher.store.database import Database
from dispatcher.store.records import Record
from dispatcher.store.statements import among


class Claimed(Record, frozen=True):
    table = events

    id: str
    source: str
    tenant: str
    event_id: str
    delivery_id: str | None
    type: str
    correlation_id: str
    traceparent: str | None
    attempts: int
    crashes: int
    headers: dict[str, str]
    body: bytes


_NEXT_DUE = (
    select(events.c.id)
    .where(events.c.next_attempt_at <= bindparam("now"), among(events.c.source, "sources"))
    .where(~exists(pauses.select()))
    .order_by(events.c.next_attempt_at, events.c.id)
    .limit(1)
)
_TAKE = (
    update(events)
    .where(events.c.id == _NEXT_DUE.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
    .values(
        attempts=events.c.attempts + 1,
        # A claim that is still there was never settled, so its processor died.
        crashes=events.c.crashes + case((events.c.claimed_by.is_(None), 0), else_=1),
    )
    .returning(*Claimed.columns())
)
_CHANGE = update(events).where(
    events.c.id == bindparam("inbox_id"), events.c.claimed_by == bindparam("holder")
)


class Claims:
    """`holder` is unique among living processors."""

    def __init__(self, database: Database, holder: str, sources: Iterable[str], lease: float) -> None:
        self._database = database
        self._holder = holder
        self._sources = list(sources)
        self._lease = lease

    def take(self) -> Claimed | None:
        """Committed before any handler runs, so an attempt counts even if it kills the process."""
        with self._database.write() as connection:
            claim = {"claimed_by": self._holder, "next_attempt_at": clock.after(self._lease)}
            return Claimed.first(connection, _TAKE, {"now": clock.now(), "sources": self._sources, **claim})

    def renew(self, inbox_id: str) -> None:
        with self._database.write() as connection:
            self._change(connection, inbox_id, next_attempt_at=clock.after(self._lease))

    def finish(self, connection: Connection, inbox_id: str, status: str, **more: Any) -> bool:
        ended = {"claimed_by": None, "next_attempt_at": None, "finished_at": clock.now()}
        return self._change(connection, inbox_id, status=status, **ended, **more)

    def postpone(self, connection: Connection, inbox_id: str, seconds: float, **more: Any) -> bool:
        return self._change(
            connection, inbox_id, claimed_by=None, next_attempt_at=clock.after(seconds), **more
        )

    def end_leases(self) -> None:
        """For a processor that replaces a dead one of the same name, and so need not wait for its lease."""
        held = update(events).where(
            events.c.next_attempt_at > clock.now(), events.c.claimed_by == self._holder
        )
        with self._database.write() as connection:
            connection.execute(held.values(next_attempt_at=clock.now()))

    def _change(self, connection: Connection, inbox_id: str, **values: Any) -> bool:
        return bool(
            connection.execute(_CHANGE, {"inbox_id": inbox_id, "holder": self._holder, **values}).rowcount
        )
