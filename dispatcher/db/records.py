"""Rows as typed values. A record's fields name the columns that it is read from."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, Executable, FromClause, Select, Table, select

View = TypeVar("View", bound=msgspec.Struct)


class Record(msgspec.Struct, frozen=True):
    """A field is the column of its name in `table`, or else in the first of `joined` that has one.

    `computed` gives those that are neither. A statement must return `columns()`, in that order.
    """

    table: ClassVar[Table]
    joined: ClassVar[tuple[Table, ...]] = ()
    computed: ClassVar[Mapping[str, ColumnElement[Any]]] = {}

    @classmethod
    def columns(cls, source: FromClause | None = None) -> list[ColumnElement[Any]]:
        """`source` stands in for `table`."""
        sources = (cls.table if source is None else source, *cls.joined)
        return [
            cls.computed[name].label(name)
            if name in cls.computed
            else next(each.c[name] for each in sources if name in each.c)
            for name in cls.__struct_fields__
        ]

    @classmethod
    @cache
    def select(cls) -> Select[Any]:
        statement = select(*cls.columns()).select_from(cls.table)
        for other in cls.joined:
            statement = statement.join_from(cls.table, other)
        return statement

    @classmethod
    def all(
        cls, connection: Connection, statement: Executable, values: Mapping[str, Any] | None = None
    ) -> list[Self]:
        return [cls(*row) for row in connection.execute(statement, values)]

    @classmethod
    def first(
        cls, connection: Connection, statement: Executable, values: Mapping[str, Any] | None = None
    ) -> Self | None:
        row = connection.execute(statement, values).first()
        return None if row is None else cls(*row)

    @classmethod
    def one(
        cls, connection: Connection, statement: Executable, values: Mapping[str, Any] | None = None
    ) -> Self:
        return cls(*connection.execute(statement, values).one())

    def to(self, view: type[View], **others: Any) -> View:
        """Each field of `view` comes from `others`, or else from the field of its name."""
        fields = {
            name: others[name] if name in others else getattr(self, name) for name in view.__struct_fields__
        }
        return msgspec.convert(fields, view)
