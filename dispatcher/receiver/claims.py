"""One processor's hold on one event at a time. Every change checks that the hold is still its own."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    ScalarSelect,
    bindparam,
    case,
    exists,
    select,
    update,
)

from dispatcher.base import clock
from dispatcher.receiver.tables import events, pause_scope, pauses, processors
from dispatcher.store.database import Database
from dispatcher.store.records import Record
from dispatcher.store.statements import upsert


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
    last_error: str | None
    history: list[dict[str, Any]] | None
    headers: dict[str, str]
    body: bytes

    def ended(self, outcome: str, error: str | None = None) -> dict[str, Any]:
        """The columns that tell of this attempt."""
        # Revision 0001 kept only the last error.
        earlier = self.history or [{"at": None, "outcome": "failed", "error": self.last_error}] * bool(
            self.last_error
        )
        latest = {"at": clock.rfc3339(clock.now()), "outcome": outcome, "error": error}
        return {
            "changed_at": clock.now(),
            "last_error": error,
            "history": [*earlier, latest][-_ATTEMPTS_KEPT:],
        }


_ATTEMPTS_KEPT = 30
_CHANGE = update(events).where(
    events.c.id == bindparam("inbox_id"), events.c.claimed_by == bindparam("holder")
)


def _taking(sources: list[str]) -> Executable:
    """Each source's first is looked up apart, so a paused one's backlog is never read."""

    def first_of(source: str) -> ScalarSelect[str]:
        is_paused = exists().where(pauses.c.scope.in_([pause_scope(None), pause_scope(source)]))
        return _first(events.c.source == source, events.c.next_attempt_at <= bindparam("now"), ~is_paused)

    return (
        update(events)
        .where(events.c.id == _first(events.c.id.in_([first_of(each) for each in sources])))
        .values(
            attempts=events.c.attempts + 1,
            # A claim that is still there was never settled, so its processor died.
            crashes=events.c.crashes + case((events.c.claimed_by.is_(None), 0), else_=1),
        )
        .returning(*Claimed.columns())
    )


def _first(*conditions: ColumnElement[bool]) -> ScalarSelect[str]:
    in_order = select(events.c.id).where(*conditions).order_by(events.c.next_attempt_at, events.c.id)
    return in_order.limit(1).with_for_update(skip_locked=True).correlate(None).scalar_subquery()


class Claims:
    """`holder` is unique among living processors."""

    def __init__(self, database: Database, holder: str, sources: Iterable[str], lease: float) -> None:
        self._database = database
        self._holder = holder
        self._sources = list(sources)
        self._lease = lease
        self._take = _taking(self._sources)

    def take(self) -> Claimed | None:
        """Committed before any handler runs, so an attempt counts even if it kills the process."""
        with self._database.write() as connection:
            claim = {"claimed_by": self._holder, "next_attempt_at": clock.after(self._lease)}
            return Claimed.first(connection, self._take, {"now": clock.now(), **claim})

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

    def report_alive(self, is_alive: bool = True) -> None:
        """For the page, which says so when no processor serves a source."""
        gone = (processors.c.name == self._holder) | (processors.c.alive_until < clock.now())
        ours = {"name": self._holder, "sources": self._sources, "alive_until": clock.after(self._lease)}
        with self._database.write() as connection:
            stale = select(processors.c.name).where(gone).with_for_update(skip_locked=True).correlate(None)
            connection.execute(processors.delete().where(processors.c.name.in_(stale)))
            if is_alive:
                connection.execute(upsert(connection, processors).on_conflict_do_nothing(), ours)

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
