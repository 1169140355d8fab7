"""One processor's claims on events. Every change checks that the claim is still its own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from sqlalchemy import (
    Connection,
    Executable,
    Integer,
    Select,
    bindparam,
    case,
    exists,
    func,
    select,
    union_all,
    update,
)

from dispatcher.common import clock
from dispatcher.contract import times
from dispatcher.contract.text import plural
from dispatcher.db.database import Database
from dispatcher.db.records import Record
from dispatcher.db.statements import among, update_many, upsert
from dispatcher.receiver.tables import events, pause_scope, pauses, processors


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
    # As it was before the claim, so that an event that is given back keeps its order.
    next_attempt_at: datetime
    last_error: str | None
    history: list[dict[str, Any]] | None
    headers: dict[str, str]
    body: bytes

    def ended(self, outcome: str, error: str | None = None) -> dict[str, Any]:
        """The columns that record this attempt."""
        latest = {"at": clock.rfc3339(clock.now()), "outcome": outcome, "error": error}
        return {
            "changed_at": clock.now(),
            "last_error": error,
            "history": [*(self.history or ()), latest][-_ATTEMPTS_KEPT:],
        }

    def abandoned_attempts(self) -> str:
        """Such as `1 timeout and 2 crashes`. The column `crashes` counts both."""
        outcomes = [each["outcome"] for each in self.history or () if each["outcome"] in _ABANDONED]
        timed_out = outcomes[-self.crashes :].count(_TIMED_OUT)
        counts = (timed_out, "timeout", "timeouts"), (self.crashes - timed_out, "crash", "crashes")
        return " and ".join(plural(*each) for each in counts if each[0])


class _Due(Record, frozen=True, order=True):
    table = events
    computed = {
        "size": func.length(events.c.body),
        "has_crashed": events.c.claimed_by.is_not(None) | (events.c.crashes > 0),
        "is_abandoned": events.c.claimed_by.is_not(None),
    }

    next_attempt_at: datetime
    id: str
    size: int
    has_crashed: bool
    is_abandoned: bool


_ATTEMPTS_KEPT = 30
_ABANDONED = _CRASHED, _TIMED_OUT = "crashed", "timed out"
_CRASH = "The processor died or lost its lease while it held this event."
_STILL_RUNNING = "The handler is still running"
_MOST_BYTES_TAKEN = 4 * 1024 * 1024
_IS_OURS = events.c.claimed_by == bindparam("holder")
_CHANGE = update(events).where(events.c.id == bindparam("inbox_id"), _IS_OURS)
_LOCK_OURS = select(events.c.id).where(among(events.c.id, "inbox_ids"), _IS_OURS).with_for_update()
_TAKE = (
    update(events)
    .where(among(events.c.id, "inbox_ids"))
    .values(
        attempts=events.c.attempts + 1,
        # A claim that is still there was never settled, so its processor died or timed out.
        crashes=events.c.crashes + case((events.c.claimed_by.is_(None), 0), else_=1),
    )
    .returning(*Claimed.columns())
)


def _first_due(sources: list[str]) -> Executable:
    """Each source has a subquery of its own, so a paused source's backlog is never read."""

    def of(source: str) -> Select[Any]:
        is_paused = exists().where(pauses.c.scope.in_([pause_scope(None), pause_scope(source)]))
        due = _Due.select().where(
            events.c.source == source, events.c.next_attempt_at <= bindparam("now"), ~is_paused
        )
        first = due.order_by(events.c.next_attempt_at, events.c.id).limit(bindparam("most", type_=Integer))
        return select(first.with_for_update(skip_locked=True).subquery())

    return union_all(*map(of, sources))


def _claimable_together(due: list[_Due]) -> Iterator[_Due]:
    """An event that a processor died with goes alone, so that the next crash is blamed on the right one."""
    first, *others = due
    yield first
    size = first.size
    for each in others:
        if first.has_crashed or each.has_crashed or (size := size + each.size) > _MOST_BYTES_TAKEN:
            return
        yield each


def _finished(status: str) -> dict[str, Any]:
    return {"status": status, "claimed_by": None, "next_attempt_at": None, "finished_at": clock.now()}


class Claims:
    """`holder` is unique among living processors."""

    def __init__(self, database: Database, holder: str, sources: Iterable[str], lease: float) -> None:
        self._database = database
        self._holder = holder
        self._sources = list(sources)
        self._lease = lease
        self._first_due = _first_due(self._sources)

    def take(self, most: int = 1) -> list[Claimed]:
        """Committed before any handler runs, so an attempt counts even if it kills the process."""
        with self._database.write() as connection:
            if not (due := _Due.all(connection, self._first_due, {"now": clock.now(), "most": most})):
                return []
            due_times = {each.id: each.next_attempt_at for each in _claimable_together(sorted(due)[:most])}
            claim = {"claimed_by": self._holder, "next_attempt_at": clock.after(self._lease)}
            taken = {row.id: row for row in Claimed.all(connection, _TAKE, {"inbox_ids": due_times, **claim})}
            if (first := min(due)).is_abandoned:  # Such an event is claimed alone.
                taken[first.id] = self._record_abandoned(connection, taken[first.id])
        if first.is_abandoned:
            self.remove_timeout_note(first.id)
        return [replace(taken[inbox_id], next_attempt_at=due_at) for inbox_id, due_at in due_times.items()]

    def settle(self, finished: Sequence[tuple[Claimed, str]], not_begun: Sequence[Claimed]) -> set[str]:
        """Each of `finished` comes with its status. Returns the ids that were still ours."""
        ended = [{"id": row.id, **_finished(status), **row.ended(status)} for row, status in finished]
        unclaimed = [
            {
                "id": row.id,
                "claimed_by": None,
                "attempts": row.attempts - 1,
                "next_attempt_at": row.next_attempt_at,
            }
            for row in not_begun
        ]
        with self._database.write() as connection:
            held = {"inbox_ids": [each["id"] for each in ended + unclaimed], "holder": self._holder}
            ours = set(connection.scalars(_LOCK_OURS, held))
            for changes in (ended, unclaimed):
                update_many(connection, events, [each for each in changes if each["id"] in ours])
        return ours

    def renew(self, inbox_id: str) -> None:
        with self._database.write() as connection:
            self._change(connection, inbox_id, next_attempt_at=clock.after(self._lease))

    def finish(self, connection: Connection, row: Claimed, status: str) -> bool:
        """In the handlers' own transaction. Returns whether the claim was still ours."""
        return self._change(connection, row.id, **_finished(status), **row.ended(status))

    def fail(self, row: Claimed, error: str, retry_in: float | None) -> bool:
        """Without `retry_in`, the event becomes a dead letter. Returns whether the claim was still ours."""
        changes = _finished("dead")
        if retry_in is not None:
            changes = {"claimed_by": None, "next_attempt_at": clock.after(retry_in)}
        with self._database.write() as connection:
            return self._change(connection, row.id, **changes, **row.ended("failed", error))

    def leave_timeout_note(self, inbox_id: str, timeout: float, place: str) -> None:
        """Tells whoever takes the event next that this was no crash.

        The claim stays, since a handler that cannot be killed may yet finish.
        """
        note = f"{_STILL_RUNNING} after {times.in_words(timeout)}{place}."
        if self._database.is_sqlite:
            self._note_file(inbox_id).write_text(note, "utf-8")
            return
        with self._database.write() as connection:
            self._change(connection, inbox_id, last_error=note)

    def remove_timeout_note(self, inbox_id: str) -> None:
        """Elsewhere than on SQLite, the attempt's outcome overwrites it."""
        if self._database.is_sqlite:
            with suppress(OSError):
                self._note_file(inbox_id).unlink()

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

    def _record_abandoned(self, connection: Connection, row: Claimed) -> Claimed:
        """Adds the attempt before this one to the history, which its own processor could not."""
        note = row.last_error or ""
        if self._database.is_sqlite:
            with suppress(OSError):
                note = self._note_file(row.id).read_text("utf-8", "replace")
        if note.startswith(_STILL_RUNNING):
            ended = row.ended(_TIMED_OUT, note.replace(" is ", " was ", 1))
        else:
            ended = row.ended(_CRASHED, _CRASH)
        self._change(connection, row.id, **ended)
        return replace(row, last_error=ended["last_error"], history=ended["history"])

    def _note_file(self, inbox_id: str) -> Path:
        """On SQLite the note is beside the database, since the stuck handler may hold the only write lock."""
        return Path(f"{self._database.url.database}-timeout-{inbox_id}")

    def _change(self, connection: Connection, inbox_id: str, **values: Any) -> bool:
        changed = connection.execute(_CHANGE, {"inbox_id": inbox_id, "holder": self._holder, **values})
        return changed.rowcount > 0
