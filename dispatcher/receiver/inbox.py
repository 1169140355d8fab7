"""What an operator does with stored events. The page and the command line both call this."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, or_, select, update

from dispatcher.common import clock, ids
from dispatcher.common.errors import Conflict, Invalid, NotFound, Unavailable
from dispatcher.common.logs import log
from dispatcher.contract.environments import environment_of, public_id, unless_live
from dispatcher.contract.text import storable
from dispatcher.db.database import Database
from dispatcher.db.isolation import isolating
from dispatcher.db.statements import among, upsert
from dispatcher.receiver.tables import events, pause_scope, pauses, processors
from dispatcher.receiver.verification import MAX_NAME_LENGTH

ID_PREFIX = "in"
STATUSES = ("pending", "processed", "ignored", "discarded", "dead")
# Small enough that receiving never waits long for SQLite's one writer.
_CHUNK = 500
_CHANGED = "The event has changed since you opened the page, so nothing was done."
# Senders choose the later ones, so an earlier one wins when only one event is wanted.
_IDS = events.c["id", "event_id", "delivery_id", "correlation_id"]
_SUMMARY = [column for column in events.columns if column.name not in ("headers", "body", "history")]


@dataclass(frozen=True)
class Entry:
    inbox_id: str
    source: str
    tenant: str | None
    # None in `live`, and for any sender but the dispatcher.
    environment: str | None
    event_id: str
    delivery_id: str | None
    type: str
    status: str
    attempts: int
    received_at: datetime
    next_attempt_at: datetime | None
    finished_at: datetime | None
    last_error: str | None
    correlation_id: str
    # `status` is then `ignored`.
    discarded: bool
    # `status` is then `pending`.
    is_running: bool

    @property
    def state(self) -> str:
        return "discarded" if self.discarded else "running" if self.is_running else self.status


@dataclass(frozen=True)
class Detail(Entry):
    history: list[dict[str, Any]]
    headers: dict[str, str]
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Backlog:
    source: str
    status: str
    count: int
    oldest: datetime


@dataclass(frozen=True)
class Selection:
    """`id` is an inbox, event, delivery or correlation id; a `type` may end in `*`."""

    id: str | None = None
    source: str | None = None
    type: str | None = None
    status: str | None = None
    since: datetime | None = None
    inbox_id: str | None = None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        if self.inbox_id:
            yield events.c.id == self.inbox_id
        if self.id:
            yield or_(*(each == _text(self.id) for each in _IDS))
        if self.source:
            yield events.c.source == _text(self.source)
        if self.type and (pattern := _text(self.type)).endswith("*"):
            yield func.substr(events.c.type, 1, len(pattern) - 1) == pattern[:-1]
        elif self.type:
            yield events.c.type == _text(self.type)
        if self.status and self.status not in STATUSES:
            raise Invalid(f"must be one of {', '.join(STATUSES)}.", field="status")
        if self.status in ("ignored", "discarded"):
            yield (events.c.status == "ignored") & (events.c.discarded == (self.status == "discarded"))
        elif self.status:
            yield events.c.status == self.status
        if self.since:
            yield events.c.id >= ids.floor(ID_PREFIX, self.since)

    def replayable(self, as_of: datetime) -> Iterator[ColumnElement[bool]]:
        """Those that are still as they were then. Discarded ones only if they are asked for."""
        yield from self.conditions()
        yield events.c.id < ids.floor(ID_PREFIX, as_of)
        yield _unchanged_since(as_of)
        yield events.c.claimed_by.is_(None) | (events.c.next_attempt_at <= clock.now())  # Its processor died.
        if not (self.id or self.inbox_id) and self.status != "discarded":
            yield ~events.c.discarded


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def entries(self, selection: Selection, limit: int, before: str | None = None) -> list[Entry]:
        """Newest first. `before` is the last inbox id of the page before."""
        query = select(*_SUMMARY).where(*selection.conditions()).order_by(events.c.id.desc()).limit(limit)
        if before:
            query = query.where(events.c.id < _text(before))
        with self._database.read() as connection:
            return [Entry(**_entry_fields(row)) for row in connection.execute(query)]

    def get(self, any_id: str, source: str | None = None) -> Detail:
        query = select(events).where(*Selection(source=source).conditions()).limit(2)
        with self._database.read() as connection:
            found = (connection.execute(query.where(each == _text(any_id))).all() for each in _IDS)
            rows = next(filter(None, found), None)
        if not rows:
            raise NotFound(f"The inbox has no event {_text(any_id)!r}.")
        if len(rows) > 1:
            raise Conflict(
                f"Several events have that id. Use an inbox id, such as {rows[0].id} or {rows[1].id}."
            )
        [row] = rows
        return Detail(**_entry_fields(row), history=row.history or [], headers=row.headers, body=row.body)

    def count_replayable(self, selection: Selection, as_of: datetime) -> int:
        query = select(func.count()).select_from(events).where(*selection.replayable(as_of))
        with self._database.read() as connection:
            return connection.execute(query).scalar_one()

    def backlogs(self) -> list[Backlog]:
        """What waits and what is dead, for each source that has any."""
        query = (
            select(events.c.source, events.c.status, func.count(), func.min(events.c.id))
            .where(events.c.status.in_(("pending", "dead")))
            .group_by(events.c.source, events.c.status)
        )
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        return [
            Backlog(source, status, count, ids.created_at(first)) for source, status, count, first in rows
        ]

    def replay(self, selection: Selection, as_of: datetime | None = None, most: float = math.inf) -> int:
        """Makes events due now, with a fresh schedule. One that a handler is running on is left to it.

        With the time and the number of a count, no event runs twice however often that count is confirmed.
        """
        conditions = list(selection.replayable(as_of or clock.now()))
        fresh = {"status": "pending", "attempts": 0, "crashes": 0, "finished_at": None, "discarded": False}
        replayed, cursor = 0, ""
        while chunk := self._ids(*conditions, events.c.id > cursor)[: int(min(_CHUNK, most - replayed))]:
            statement = update(events).where(among(events.c.id, chunk), *conditions).values(fresh)
            due_now = {"claimed_by": None, "next_attempt_at": clock.now(), "changed_at": clock.now()}
            with self._database.write() as connection:
                replayed += connection.execute(statement.values(due_now)).rowcount
            cursor = chunk[-1]
        return replayed

    def replay_one(self, inbox_id: str, seen: datetime | None = None) -> None:
        """`seen` is when a page showed it."""
        if not self.replay(Selection(inbox_id=self.get(inbox_id).inbox_id), seen):
            if self.get(inbox_id).is_running:
                raise Conflict("A handler is running on this event. Replay it once that has finished.")
            raise Conflict(_CHANGED, code="changed")

    def discard(self, any_id: str, source: str | None = None, seen: datetime | None = None) -> None:
        """Gives up on a dead letter. It stays stored, so a redelivery is still a duplicate."""
        entry = self.get(any_id, source)
        dead = update(events).filter_by(id=entry.inbox_id, status="dead")
        unchanged = dead.where(_unchanged_since(seen or clock.now()))
        discarding = unchanged.values(status="ignored", discarded=True, changed_at=clock.now())
        with self._database.write() as connection:
            if not connection.execute(discarding).rowcount:
                detail = f"Only a dead letter can be discarded, and this event is {entry.state}."
                raise Conflict(_CHANGED if entry.status == "dead" else detail)

    def pause(self, source: str | None = None) -> None:
        with self._database.write() as connection:
            statement = upsert(connection, pauses).values(scope=_scope(source), since=clock.now())
            connection.execute(statement.on_conflict_do_nothing())

    def resume(self, source: str | None = None) -> bool:
        """Whether it was paused. Sources that were paused by name stay so until they are resumed by name."""
        with self._database.write() as connection:
            return bool(connection.execute(delete(pauses).where(pauses.c.scope == _scope(source))).rowcount)

    def paused_since(self, source: str | None = None) -> datetime | None:
        """Of all processing, or of whichever pause holds this source."""
        since = select(pauses.c.since).where(pauses.c.scope.in_([_scope(None), _scope(source)]))
        with self._database.read() as connection:
            return min(connection.scalars(since), default=None)

    def paused_sources(self) -> list[str]:
        with self._database.read() as connection:
            scopes = connection.scalars(select(pauses.c.scope).order_by(pauses.c.scope))
            return [source for scope in scopes if (source := scope.partition(":")[2])]

    def served_sources(self) -> set[str]:
        """Those that a living processor serves. One that holds SQLite's lock shows only by its claim."""
        alive = select(processors.c.sources).where(processors.c.alive_until > clock.now())
        running = select(events.c.source).where(
            events.c.next_attempt_at > clock.now(), events.c.claimed_by.is_not(None)
        )
        with self._database.read() as connection:
            return set(connection.scalars(running)).union(*connection.scalars(alive))

    def expire(self, before: datetime, after_id: str = "") -> str:
        """Deletes one chunk of the finished events received before then. Dead letters stay.

        Returns the id to go on after, which passes rows that cannot be deleted, or "" at the end.
        """
        conditions = events.c.status.in_(("processed", "ignored")), events.c.id < ids.floor(ID_PREFIX, before)

        def remove(inbox_ids: list[str]) -> list[str]:
            with self._database.write() as connection:
                connection.execute(delete(events).where(among(events.c.id, inbox_ids), *conditions))
            return inbox_ids

        if not (chunk := self._ids(*conditions, events.c.id > after_id)):
            return ""
        for inbox_id, result in zip(chunk, isolating(remove, chunk), strict=True):
            if isinstance(result, Unavailable):
                raise result
            if isinstance(result, Exception):  # As when one of the app's own tables refers to it.
                log.error("webhook_expiry_failed", inbox_id=inbox_id, exception=type(result).__name__)
        return chunk[-1]

    def _ids(self, *conditions: ColumnElement[bool]) -> list[str]:
        query = select(events.c.id).where(*conditions).order_by(events.c.id).limit(_CHUNK)
        with self._database.read() as connection:
            return list(connection.scalars(query))


def _unchanged_since(moment: datetime) -> ColumnElement[bool]:
    return or_(events.c.changed_at.is_(None), events.c.changed_at <= moment)


def _scope(source: str | None) -> str:
    if source is not None and not source.strip():
        raise Invalid("is blank. Name one, or leave it out to mean all.", field="source")
    return pause_scope(source and _text(source))


def _text(typed: str) -> str:
    return storable(typed.strip(), MAX_NAME_LENGTH + 1)


def _entry_fields(row: Row[Any]) -> dict[str, Any]:
    stored = {name: value for name, value in row._mapping.items() if name in Entry.__dataclass_fields__}
    stored["is_running"] = row.claimed_by is not None and row.next_attempt_at > clock.now()
    stored["tenant"] = public_id(row.tenant) or None
    stored["environment"] = unless_live(environment_of(row.tenant))
    return {**stored, "inbox_id": row.id, "received_at": ids.created_at(row.id)}
