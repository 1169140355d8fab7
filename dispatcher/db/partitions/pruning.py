"""Keeps statements to the partitions that they need.

PostgreSQL plans and locks each partition that constants do not rule out, which takes milliseconds for one
mention of a table. So wherever a statement reads or changes a table of the log, its SQL gets a condition on
`partition_key`, and `within` decides that condition:

    with pruning.within(connection, [event.partition_key]):
        connection.execute(select(deliveries).where(deliveries.c.event_id == event.id))

Outside `within`, a statement sees all partitions. The default partition is always in sight.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeVar

from sqlalchemy import Connection, Delete, Engine, Table, Update, event, text
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.engine import ExceptionContext

from dispatcher.db import failures
from dispatcher.db.partitions import layout
from dispatcher.db.partitions.layout import DAY
from dispatcher.db.tables import LOG

T = TypeVar("T")
_Change = TypeVar("_Change", Update, Delete)

_DAYS = "days_in_sight"
_PLACEHOLDER = "true /* any partition of {} */"
_PLACEHOLDERS = re.compile(re.escape(_PLACEHOLDER).replace(r"\{\}", r"(\w+)"))


@contextmanager
def within(connection: Connection, keys: Iterable[int] = ()) -> Iterator[None]:
    """The block's statements see the rows of the days of these keys, whatever their signs.

    It names whole partitions, and only those that exist. So a statement's text stays the same, and it stays
    prepared, and no index scan has to step over a long partition's other days.
    """
    info = connection.info
    outer = info.get(_DAYS)
    wanted = {abs(key) // DAY for key in keys if key}
    known = layout.known_days(connection) if wanted else {}
    info[_DAYS] = frozenset(day for each in wanted for day in known.get(each, ()))
    try:
        yield
    finally:
        info[_DAYS] = outer


def run_within(keys: Iterable[int], work: Callable[[Connection], T], connection: Connection) -> T:
    with within(connection, keys):
        return work(connection)


def install(engine: Engine) -> None:
    dialect: Any = engine.dialect
    dialect.statement_compiler = type("Compiler", (_Compiler, dialect.statement_compiler), {})
    event.listen(engine, "before_cursor_execute", _before_execute, retval=True)
    event.listen(engine, "handle_error", _after_error)


class _Compiler(PGCompiler):
    def visit_table(self, table: Table, **options: Any) -> str:  # type: ignore[override]
        name: str = super().visit_table(table, **options)  # type: ignore[no-untyped-call]
        if table not in LOG or not options.get("asfrom") or options.get("iscrud"):
            return name
        rows = f"(SELECT * FROM {name} WHERE {_PLACEHOLDER.format(name)})"
        alias = options.get("enclosing_alias")
        return rows if alias is not None and alias.element is table else f"{rows} AS {name}"

    def visit_update(self, statement: Update, **options: Any) -> str:  # type: ignore[override]
        return super().visit_update(_with_placeholder(statement), **options)

    def visit_delete(self, statement: Delete, **options: Any) -> str:  # type: ignore[override]
        return super().visit_delete(_with_placeholder(statement), **options)  # type: ignore[no-any-return, no-untyped-call]


def _with_placeholder(change: _Change) -> _Change:
    table = change.table
    return change.where(text(_PLACEHOLDER.format(table.name))) if table in LOG else change


def _before_execute(connection: Connection, _: object, sql: str, values: Any, *__: object) -> tuple[str, Any]:
    in_sight = connection.info.get(_DAYS)
    return sql if in_sight is None else _narrowed(sql, in_sight), values


@lru_cache(500)
def _narrowed(sql: str, in_sight: frozenset[int]) -> str:
    tests = ["{key} <= 0"]
    for _, numbered in groupby(enumerate(sorted(in_sight)), lambda each: each[1] - each[0]):
        run = [day for _, day in numbered]
        tests.append(f"{{key}} >= {run[0] * DAY} AND {{key}} < {(run[-1] + 1) * DAY}")
    condition = f"({' OR '.join(tests)})"
    return _PLACEHOLDERS.sub(lambda found: condition.format(key=f"{found[1]}.partition_key"), sql)


def _after_error(context: ExceptionContext) -> None:
    if context.engine and failures.lacks_partition(context.sqlalchemy_exception):
        layout.forget(context.engine)
