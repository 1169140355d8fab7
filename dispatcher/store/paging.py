"""Cursor paging, newest first. A page costs the same however deep it is."""

import base64
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from sqlalchemy import Column, ColumnElement, Connection, Select, literal, tuple_

from dispatcher.base import ids
from dispatcher.base.errors import Invalid
from dispatcher.contract.inputs import LogQuery, PageQuery
from dispatcher.store.columns import Timestamp
from dispatcher.store.records import Record
from dispatcher.views import Page

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_KeyPart = Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
_TimePart = Annotated[datetime, msgspec.Meta(tz=True)]


def page(
    connection: Connection,
    record: type[R],
    statement: Select[Any],
    order: Sequence[Column[Any]],
    query: PageQuery,
    view: Callable[[R], T],
) -> Page[T]:
    """`statement` selects the columns of `record`, and `order` is unique."""
    if query.cursor:
        statement = statement.where(tuple_(*order) < _position(query.cursor, order))
    newest_first = statement.order_by(*(column.desc() for column in order)).limit(query.limit + 1)
    rows = connection.execute(newest_first.add_columns(*(column.label(None) for column in order))).all()
    cursor = None
    if len(rows) > query.limit:
        last = msgspec.json.encode(rows[-2][-len(order) :])
        cursor = base64.urlsafe_b64encode(last).decode().rstrip("=")
    return Page([view(record(*row[: -len(order)])) for row in rows[: query.limit]], cursor)


def made_between(column: Column[str], prefix: str, query: LogQuery) -> list[ColumnElement[bool]]:
    """`since` and `until` as a range of our time-ordered ids."""
    conditions = [column >= ids.floor(prefix, query.since)] if query.since else []
    return conditions + ([column < ids.floor(prefix, query.until)] if query.until else [])


def matching(query: PageQuery, **columns: Column[Any]) -> list[ColumnElement[bool]]:
    """An equality for each named filter that the query sets."""
    return [column == value for name, column in columns.items() if (value := getattr(query, name))]


def _position(cursor: str, order: Sequence[Column[Any]]) -> ColumnElement[Any]:
    try:
        parts = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=list[str])
        values = [
            literal(msgspec.convert(part, _TimePart if isinstance(c.type, Timestamp) else _KeyPart), c.type)
            for part, c in zip(parts, order, strict=True)
        ]
    except (ValueError, msgspec.DecodeError):
        raise Invalid(
            "is not a `next_cursor` of this list. Start again without it.", field="cursor"
        ) from None
    return tuple_(*values)
