"""Slows down the guessing of passwords. Tries are kept in SQL, so the limits hold across processes."""

import math
from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import Column, ColumnElement, Connection, Index, MetaData, Table, func, select

from dispatcher.common import clock, ids
from dispatcher.db.columns import Key
from dispatcher.db.database import Database

# An address comes from a header, and must fit an index.
_LONGEST_VALUE = 255


def tries_table(name: str, metadata: MetaData, *traits: str) -> Table:
    """`traits` are what a try is counted by, such as its address."""
    return Table(
        name,
        metadata,
        Column("id", Key, primary_key=True),
        *(Column(trait, Key, nullable=False) for trait in traits),
        *(Index(f"{name}_by_{trait}", trait) for trait in traits),
    )


class Throttle:
    """`limits` gives the most tries within `window` that may share each combination of traits."""

    def __init__(self, table: Table, window: timedelta, limits: Mapping[tuple[str, ...], int]) -> None:
        self._table = table
        self._window = window
        self._limits = limits

    def wait(self, database: Database, **traits: str) -> int:
        """The seconds until a try is allowed, or 0. It writes nothing."""
        with database.read() as connection:
            return self._wait(connection, traits, "")

    def count(self, database: Database, **traits: str) -> int:
        """Like `wait`, but a try that is allowed is counted, until it is forgiven."""
        if wait := self.wait(database, **traits):
            return wait
        tries, this_try = self._table, ids.new("try")
        # Committed before the others are counted, so that guesses sent all at once see each other.
        with database.write() as connection:
            connection.execute(
                tries.delete().where(tries.c.id < ids.floor("try", clock.now() - self._window))
            )
            values = {name: value[:_LONGEST_VALUE] for name, value in traits.items()}
            connection.execute(tries.insert(), {"id": this_try, **values})
        with database.write() as connection:
            if wait := self._wait(connection, traits, this_try):
                # A rejected try tests no password, so it does not prolong the wait.
                connection.execute(tries.delete().where(tries.c.id == this_try))
        return wait

    def take_back(self, database: Database, **traits: str) -> None:
        """One try that was counted, and then tested no password."""
        latest = select(func.max(self._table.c.id)).where(*self._having(traits)).correlate(None)
        with database.write() as connection:
            connection.execute(self._table.delete().where(self._table.c.id == latest.scalar_subquery()))

    def forgive(self, connection: Connection, **traits: str) -> None:
        connection.execute(self._table.delete().where(*self._having(traits)))

    def _wait(self, connection: Connection, traits: Mapping[str, str], this_try: str) -> int:
        made, seconds = self._table.c.id, 0.0
        for names, most in self._limits.items():
            others = select(made).where(
                made != this_try, *self._having({name: traits[name] for name in names})
            )
            if last_allowed := connection.scalar(others.order_by(made.desc()).offset(most - 1).limit(1)):
                ends_at = ids.created_at(last_allowed) + self._window
                seconds = max(seconds, (ends_at - clock.now()).total_seconds())
        return math.ceil(seconds)

    def _having(self, traits: Mapping[str, str]) -> list[ColumnElement[bool]]:
        return [self._table.c[name] == value[:_LONGEST_VALUE] for name, value in traits.items()]
