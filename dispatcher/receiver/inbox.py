"""What an operator does with stored events. The page and the command line both call this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, or_, select, update

from dispatcher.base import clock, ids
from dispatcher.base.errors import Conflict, Invalid, NotFound
from dispatcher.contract.text import storable
from dispatcher.receiver.tables import events, pauses
from dispatcher.receiver.verification import MAX_NAME_LENGTH
from dispatcher.store.database import Database
from dispatcher.store.statements import among, upsert

ID_PREFIX = "in"
STATUSES = ("pending", "processed", "ignored", "dead")
# Small enough that receiving never waits long for SQLite's one writer.
_CHUNK = 500
_SUMMARY = [column for column in events.columns if column.name not in ("headers", "body")]


@dataclass(frozen=True)
class Entry:
    inbox_id: str
    source: str
    tenant: str | None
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


@dataclass(frozen=True)
class Detail(Entry):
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
    """`id` is an inbox id or a provider's event id; a `type` may end in `*`."""

    id: str | None = None
    source: str | None = None
    type: str | None = None
    status: str | None = None
    since: datetime | None = None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        if self.id:
            yield or_(events.c.id == _text(self.id), events.c.event_id == _text(self.id))
        if self.source:
            yield events.c.source == _text(self.source)
        if self.type and (pattern := _text(self.type)).endswith("*"):
            yield func.substr(events.c.type, 1, len(pattern) - 1) == pattern[:-1]
        elif self.type:
            yield events.c.type == _text(self.type)
        if self.status and self.status not in STATUSES:
            raise Invalid(f"must be one of {', '.join(STATUSES)}.", field="status")
        if self.status:
            yield events.c.status == self.status
        if self.since:
            yield events.c.id >= ids.floor(ID_PREFIX, self.since)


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
        query = select(events).where(*Selection(id=any_id or " ", source=source).conditions()).limit(2)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        if not rows:
            raise NotFound(f"The inbox has no event {_text(any_id)!r}.")
        if len(rows) > 1:
            raise Conflict(
                f"Several events have that id. Use an inbox id, such as {rows[0].id} or {rows[1].id}."
            )
        return Detail(**_entry_fields(rows[0]), headers=rows[0].headers, body=rows[0].body)

    def count(self, selection: Selection) -> int:
        query = select(func.count()).select_from(events).where(*selection.conditions())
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

    def replay(self, selection: Selection) -> int:
        """Makes events due now, with a fresh schedule. One that a handler is running on is left to it."""
        conditions = [*selection.conditions(), events.c.claimed_by.is_(None)]
        fresh = {"status": "pending", "attempts": 0, "crashes": 0, "finished_at": None}
        # Events that arrive meanwhile are not part of what was asked for.
        conditions.append(events.c.id < ids.new(ID_PREFIX))
        replayed, cursor = 0, ""
        while chunk := self._ids(*conditions, events.c.id > cursor):
            statement = update(events).where(among(events.c.id, chunk), *conditions)
            with self._database.write() as connection:
                replayed += connection.execute(
                    statement.values(**fresh, next_attempt_at=clock.now())
                ).rowcount
            cursor = chunk[-1]
        return replayed

    def replay_one(self, inbox_id: str) -> None:
        if not self.replay(Selection(id=self.get(inbox_id).inbox_id)):
            raise Conflict("A handler is running on this event. Replay it once that has finished.")

    def discard(self, any_id: str, source: str | None = None) -> None:
        """Gives up on a dead letter. It stays stored, so a redelivery is still a duplicate."""
        entry = self.get(any_id, source)
        statement = update(events).where(events.c.id == entry.inbox_id, events.c.status == "dead")
        with self._database.write() as connection:
            if not connection.execute(statement.values(status="ignored")).rowcount:
                raise Conflict(f"Only a dead letter can be discarded, and this event is {entry.status}.")

    def pause(self) -> None:
        with self._database.write() as connection:
            statement = upsert(connection, pauses).values(scope="all", since=clock.now())
            connection.execute(statement.on_conflict_do_nothing())

    def resume(self) -> None:
        with self._database.write() as connection:
            connection.execute(delete(pauses))

    def paused_since(self) -> datetime | None:
        with self._database.read() as connection:
            since: datetime | None = connection.scalar(select(pauses.c.since))
        return since

    def expire(self, before: datetime) -> int:
        """Deletes one chunk of the finished events received before then. Dead letters stay."""
        conditions = events.c.status.in_(("processed", "ignored")), events.c.id < ids.floor(ID_PREFIX, before)
        if not (chunk := self._ids(*conditions)):
            return 0
        with self._database.write() as connection:
            return connection.execute(delete(events).where(among(events.c.id, chunk), *conditions)).rowcount

    def _ids(self, *conditions: ColumnElement[bool]) -> list[str]:
        query = select(events.c.id).where(*conditions).order_by(events.c.id).limit(_CHUNK)
        with self._database.read() as connection:
            return list(connection.scalars(query))


def _text(typed: str) -> str:
    return storable(typed.strip(), MAX_NAME_LENGTH + 1)


def _entry_fields(row: Row[Any]) -> dict[str, Any]:
    stored = {name: value for name, value in row._mapping.items() if name in Entry.__dataclass_fields__}
    return {**stored, "inbox_id": row.id, "tenant": row.tenant or None, "received_at": ids.created_at(row.id)}
