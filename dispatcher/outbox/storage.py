"""What the forwarder reads and changes in the outbox table. The SQL is plain, so Django can run it too."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, NamedTuple

from dispatcher.outbox.transactions import NAME

# SQLite stores text that is not UTF-8, and reading it as text would fail the whole batch.
_EVENT_BY_VENDOR = {"sqlite": "CAST(event AS blob)", "postgresql": "CAST(event AS text)"}


class Row(NamedTuple):
    position: int
    id: str
    event: str | bytes


class Outbox(ABC):
    """A change matches ids as well as positions, in case the table gave a deleted row's position away."""

    outages: tuple[type[Exception], ...]

    def __init__(self, vendor: str) -> None:
        self._event = _EVENT_BY_VENDOR.get(vendor, "event")

    @abstractmethod
    def execute(self, statement: str, values: Sequence[object]) -> AbstractContextManager[Any]:
        """Gives the cursor of one statement, with `%s` for each value. It leaves no transaction open."""

    @abstractmethod
    def disconnect(self) -> None: ...

    def oldest(self, most_rows: int, most_characters: int) -> list[Row]:
        """The rows that have waited longest. The first one is taken whatever its size."""
        sizes = self._select(f"position, length({self._event})", "rejection IS NULL", limit=most_rows)
        if not sizes:
            return []
        fitting = bisect_right(list(accumulate(size for _, size in sizes)), most_characters)
        positions = [position for position, _ in sizes[: fitting or 1]]
        waiting = f"rejection IS NULL AND {_among('position', positions)}"
        return [Row(*row) for row in self._select(f"position, id, {self._event}", waiting, positions)]

    def delete(self, rows: Sequence[Row]) -> None:
        positions, ids = [row.position for row in rows], [row.id for row in rows]
        chosen = f"{_among('position', positions)} AND {_among('id', ids)}"
        self._change(f"DELETE FROM {NAME} WHERE {chosen}", *positions, *ids)

    def reject(self, row: Row, reason: str) -> None:
        statement = f"UPDATE {NAME} SET rejection = %s WHERE position = %s AND id = %s"
        self._change(statement, reason, row.position, row.id)

    def list_rejected(self) -> list[tuple[int, str, str]]:
        return self._select("position, id, rejection", "rejection IS NOT NULL")

    def retry_rejected(self, event_ids: Sequence[str]) -> int:
        """Without ids, all of them."""
        chosen = f"AND {_among('id', event_ids)}" if event_ids else ""
        statement = f"UPDATE {NAME} SET rejection = NULL WHERE rejection IS NOT NULL {chosen}"
        return self._change(statement, *event_ids)

    def _select(self, columns: str, where: str, values: Sequence[object] = (), limit: int = 0) -> list[Any]:
        statement = f"SELECT {columns} FROM {NAME} WHERE {where} ORDER BY position"
        with self.execute(f"{statement} LIMIT {limit}" if limit else statement, values) as cursor:
            return list(cursor.fetchall())

    def _change(self, statement: str, *values: object) -> int:
        with self.execute(statement, values) as cursor:
            return int(cursor.rowcount)


def _among(column: str, values: Sequence[object]) -> str:
    return f"{column} IN ({', '.join(['%s'] * len(values))})"
