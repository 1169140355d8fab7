"""What many migrations do to a table. Released ones use these, so their behaviour is fixed."""

from typing import Any

import sqlalchemy as sa
from alembic import op


def add_columns(table: str, **kinds: Any) -> None:
    """Each may be null."""
    for name, kind in kinds.items():
        op.add_column(table, sa.Column(name, kind))


def owner(table: str, column: str, parent: str) -> sa.ForeignKeyConstraint:
    """A row of `table` is deleted with its `parent`."""
    name = f"{table}_{column}_fkey"
    return sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=name, ondelete="CASCADE")


def partial_index(table: str, name: str, columns: list[Any], where: str, *, unique: bool = False) -> None:
    only = sa.text(where)
    op.create_index(
        f"{table}_{name}", table, columns, unique=unique, sqlite_where=only, postgresql_where=only
    )


def index_where_set(table: str, column: str, *, unique: bool = False) -> None:
    partial_index(table, f"by_{column}", [column], f"{column} IS NOT NULL", unique=unique)
