"""The few statements that SQLite and PostgreSQL spell differently."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Dialect,
    Table,
    Text,
    TypeDecorator,
    bindparam,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_many(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Every row has the same keys."""
    if rows:
        connection.execute(table.insert(), rows)


def update_many(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Sets each row's columns where its `id` matches. Every row has the same keys."""
    if rows:
        values = [{"row_id" if name == "id" else name: value for name, value in row.items()} for row in rows]
        connection.execute(table.update().where(table.c.id == bindparam("row_id")), values)


def add_many(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Inserts each row, or adds its numbers to the row that has its primary key."""
    statement = upsert(connection, table)
    sums = {c.name: c + statement.excluded[c.name] for c in table.columns if not c.primary_key}
    connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=sums), rows)


class _Strings(TypeDecorator[Iterable[str]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[str] | None, dialect: Dialect) -> str:
        array = msgspec.json.encode(list(value or ())).decode()
        # Without control characters, which no key holds, a JSON string is also an array element.
        return array if dialect.name == "sqlite" else "{" + array[1:-1] + "}"


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    return f"{column} = ANY(CAST({values} AS text[]))"


def among(column: ColumnElement[str], values: Iterable[str] | str) -> ColumnElement[bool]:
    """`IN` with a single parameter, so the statement is the same for any number of keys.

    A string names a parameter that is given at execution.
    """
    parameter: ColumnElement[Any]
    if isinstance(values, str):
        parameter = bindparam(values, type_=_Strings())
    else:
        parameter = bindparam(None, list(values), type_=_Strings())
    return _Among(column, parameter).as_comparison(1, 2)
