"""Reads and updates a table of any size in bounded memory. Migrations use this, so its behaviour is fixed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

_ROWS = 500


def table(name: str, *texts: str, **typed: Any) -> sa.TableClause:
    """Only the columns that a migration uses, as they are at its revision."""
    kinds = dict.fromkeys(texts, sa.Text) | typed
    return sa.table(f"webhook_{name}", *(sa.column(column, kind) for column, kind in kinds.items()))


def read(source: sa.TableClause, statement: sa.Select[Any]) -> Iterator[Sequence[sa.Row[Any]]]:
    """A range of `source`'s ids at a time, since new columns have no statistics to plan a LIMIT by."""
    connection, key = op.get_bind(), source.c.id
    start: str | None = ""
    while start is not None:
        end = connection.scalar(sa.select(key).where(key >= start).order_by(key).offset(_ROWS).limit(1))
        before_end = sa.true() if end is None else key < end
        yield connection.execute(statement.where(key >= start, before_end)).all()
        start = end


def update(target: sa.TableClause, changes: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """Each change is a row's id and its new values, if it has any."""
    by_columns = defaultdict(list)
    for row_id, values in changes:
        if values:
            by_columns[frozenset(values)].append({"row_id": row_id, **values})
    for rows in by_columns.values():
        op.get_bind().execute(target.update().where(target.c.id == sa.bindparam("row_id")), rows)
