"""The event catalog: what each type means, an example of its data, and the schema that its data must fit."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Raw
from sqlalchemy import Connection, select

from dispatcher.base import clock
from dispatcher.base.errors import NotFound
from dispatcher.contract import documents
from dispatcher.contract.inputs import EventTypeChange, EventTypeName, PageQuery
from dispatcher.core import audit
from dispatcher.core.access import Actor
from dispatcher.rules import schemas
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.records import Record
from dispatcher.store.statements import among, upsert
from dispatcher.store.tables import event_types
from dispatcher.views import EventType, Page

_SCHEMAS = select(event_types.c.name, event_types.c.schema).where(
    among(event_types.c.name, "names"), event_types.c.schema.is_not(None)
)
_MISSING = "The catalog has no such event type."


class _TypeRow(Record, frozen=True):
    table = event_types

    name: str
    description: str
    schema: bytes | None
    example: bytes | None
    created_at: datetime
    updated_at: datetime


def list_types(services: Services, actor: Actor, query: PageQuery) -> Page[EventType]:
    """The catalog belongs to no customer, so all of them can read it."""
    actor.require("read")
    order = [event_types.c.created_at, event_types.c.name]
    with services.database.read() as connection:
        return paging.page(connection, _TypeRow, _TypeRow.select(), order, query, _view)


def get(services: Services, actor: Actor, name: str) -> EventType:
    actor.require("read")
    with services.database.read() as connection:
        row = _TypeRow.first(connection, _TypeRow.select().where(event_types.c.name == _checked(name)))
    if row is None:
        raise NotFound(_MISSING)
    return _view(row)


def put(services: Services, actor: Actor, name: str, change: EventTypeChange) -> EventType:
    """Replaces the whole entry. Events that were accepted earlier are not checked again."""
    actor.require("administer")
    name = _checked(name)
    schema, example = _document(change.schema, "schema"), _document(change.example, "example")
    if schema:
        schemas.compiled(schema)
        if example:
            schemas.check(schema, documents.parse_exactly(example), name, "example")
    now = clock.now()
    values = {"description": change.description, "schema": schema, "example": example, "updated_at": now}
    with services.database.write() as connection:
        saving = (
            upsert(connection, event_types)
            .values(name=name, created_at=now, **values)
            .on_conflict_do_update(index_elements=[event_types.c.name], set_=values)
        )
        row = _TypeRow.one(connection, saving.returning(*_TypeRow.columns()))
        after = {"description": change.description, "has_schema": bool(schema)}
        audit.record(connection, actor, "event_type.saved", target=name, after=after)
    return _view(row)


def delete(services: Services, actor: Actor, name: str) -> None:
    actor.require("administer")
    with services.database.write() as connection:
        if not connection.execute(event_types.delete().where(event_types.c.name == _checked(name))).rowcount:
            raise NotFound(_MISSING)
        audit.record(connection, actor, "event_type.deleted", target=name)


def schemas_of(connection: Connection, names: Iterable[str]) -> dict[str, bytes]:
    """One statement, however many types are asked about."""
    return {row.name: row.schema for row in connection.execute(_SCHEMAS, {"names": names})}


def example_of(connection: Connection, name: str) -> bytes | None:
    example: bytes | None = connection.scalar(select(event_types.c.example).where(event_types.c.name == name))
    return example


def _checked(name: str) -> str:
    return documents.convert({"name": name}, EventTypeName).name


def _document(given: Raw, field: str) -> bytes | None:
    document = bytes(given)
    documents.check_depth(document, field)
    return None if document in (b"", b"null") else document


def _view(row: _TypeRow) -> EventType:
    return row.to(EventType, schema=row.schema and Raw(row.schema), example=row.example and Raw(row.example))
