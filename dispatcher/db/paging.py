"""Cursor paging, newest first. A page costs the same however deep it is."""

import base64
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from sqlalchemy import Column, ColumnElement, Connection, Row, Select, func, literal, select, tuple_

from dispatcher.common import ids
from dispatcher.common.errors import Invalid
from dispatcher.contract.inputs import LogQuery, PageQuery
from dispatcher.db.columns import Timestamp
from dispatcher.db.records import Record
from dispatcher.views import Page

T = TypeVar("T")
R = TypeVar("R", bound=Record)

# A count that is higher than this means only "more than this".
COUNT_UP_TO = 1000
# Starts a cursor that leads to newer rows. Others start with the W of an encoded bracket.
BACK = "b"
# The cursor of the last page.
OLDEST = BACK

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
    cursor, count = query.cursor or "", None
    if query.with_count:
        some = statement.with_only_columns(order[0]).order_by(order[0].desc()).limit(COUNT_UP_TO + 1)
        count = connection.scalar(select(func.count()).select_from(some.subquery()))
    goes_back = cursor.startswith(BACK)
    if cursor not in ("", OLDEST):
        key, at = tuple_(*order), _position(cursor.removeprefix(BACK), order)
        statement = statement.where(key > tuple_(*at) if goes_back else key < tuple_(*at))
        if order[0].table is not order[-1].table:  # No one index has them all, so the first needs a bound.
            statement = statement.where(order[0] >= at[0] if goes_back else order[0] <= at[0])
    found = first(connection, statement, order, query.limit + 1, is_descending=not goes_back)
    rows, has_more = found[: query.limit], len(found) > query.limit
    has_older, has_newer = (cursor != OLDEST, has_more) if goes_back else (has_more, bool(cursor))
    rows = rows[::-1] if goes_back else rows
    return Page(
        [view(record(*row[: -len(order)])) for row in rows],
        cursor_at(rows[-1][-len(order) :]) if rows and has_older else None,
        BACK + cursor_at(rows[0][-len(order) :]) if rows and has_newer else None,
        count,
    )


def first(
    connection: Connection,
    statement: Select[Any],
    order: Sequence[Column[Any]],
    most: int,
    *,
    is_descending: bool = False,
) -> Sequence[Row[Any]]:
    """Each row ends with its values of `order`.

    An index may end at a time, without the id that breaks ties. Asked for both, PostgreSQL may sort the whole
    log of a customer who is new to its statistics. So the time alone is tried first; only ties are sorted.
    """
    keyed = statement.add_columns(*(column.label(None) for column in order))
    directed = [column.desc() if is_descending else column for column in order]
    if isinstance(order[0].type, Timestamp):
        rows = connection.execute(keyed.order_by(directed[0]).limit(most + 1)).all()
        times = [row[-len(order)] for row in rows]
        if len(set(times)) == len(times):
            return rows[:most]
        keyed = keyed.where(order[0] >= times[-1] if is_descending else order[0] <= times[-1])
    return connection.execute(keyed.order_by(*directed).limit(most)).all()


def cursor_at(position: Sequence[Any]) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


def made_between(column: Column[str], prefix: str, query: LogQuery) -> list[ColumnElement[bool]]:
    """`since` and `until` as a range of our time-ordered ids."""
    conditions = [column >= ids.floor(prefix, query.since)] if query.since else []
    return conditions + ([column < ids.floor(prefix, query.until)] if query.until else [])


def matching(query: PageQuery, **columns: ColumnElement[Any]) -> list[ColumnElement[bool]]:
    """An equality for each named filter that the query sets."""
    return [column == value for name, column in columns.items() if (value := getattr(query, name))]


def _position(cursor: str, order: Sequence[Column[Any]]) -> list[ColumnElement[Any]]:
    try:
        parts = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=list[str])
        return [
            literal(msgspec.convert(part, _TimePart if isinstance(c.type, Timestamp) else _KeyPart), c.type)
            for part, c in zip(parts, order, strict=True)
        ]
    except (ValueError, msgspec.DecodeError):
        raise Invalid("does not belong to this list. Start again without it.", field="cursor") from None
