"""Counts kept in memory and added to a table every second, so all processes share one total.

Kept for the `drain` and `emit` benchmarks: each count would otherwise be a synced commit, on a row that all
processes write.
"""

import atexit
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from sqlalchemy import Table

from dispatcher.common.errors import Unavailable
from dispatcher.db.database import Database
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.statements import add_many

FLUSH_SECONDS = 1.0
# One with counts is kept alive by its timer.
_ALL: "WeakSet[BufferedCounter]" = WeakSet()


def _on_all(method: Callable[["BufferedCounter"], object]) -> None:
    for each in list(_ALL):
        method(each)


# One handler for good: `atexit` never frees the slot of one that was unregistered.
atexit.register(lambda: _on_all(BufferedCounter.flush))
# A forked child has none of its parent's threads, and must not save the parent's counts again.
os.register_at_fork(after_in_child=lambda: _on_all(BufferedCounter.reset))


class BufferedCounter:
    """`table` has a primary key and numeric columns. A killed process loses its last second."""

    def __init__(self, database: Database, table: Table) -> None:
        self._database = database
        self._table = table
        self.reset()
        _ALL.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        # One save at a time, or `flush` could return while another thread is still saving its counts.
        self._saves = GroupCommit[None, bool](lambda callers: [self._save()] * len(callers))
        self._counts: defaultdict[tuple[Any, ...], dict[str, float]] = defaultdict(dict)
        self._timer: threading.Timer | None = None

    def add(self, key: tuple[Any, ...], **amounts: float) -> None:
        with self._lock:
            totals = self._counts[key]
            for name, amount in amounts.items():
                totals[name] = totals.get(name, 0) + amount
            if self._timer is not None:
                return
            self._timer = timer = threading.Timer(FLUSH_SECONDS, self.flush)
        timer.daemon = True
        timer.start()

    def flush(self) -> bool:
        """Saves every count so far. Returns False if the database took no write; the counts are then kept."""
        return self._saves(None)

    def _save(self) -> bool | Exception:
        with self._lock:
            counts, self._counts = self._counts, defaultdict(dict)
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
        if not counts:
            return True
        keys = self._table.primary_key.columns.keys()
        amounts = [column.name for column in self._table.columns if not column.primary_key]
        # Sorted, so that two processes lock rows in one order.
        rows = [
            dict(zip(keys, key, strict=True)) | {name: counts[key].get(name, 0) for name in amounts}
            for key in sorted(counts)
        ]
        try:
            with self._database.write() as connection:
                add_many(connection, self._table, rows)
        except Unavailable:
            with suppress(RuntimeError):  # No new timer can start while the interpreter exits.
                for key, unsaved in counts.items():
                    self.add(key, **unsaved)
            return False
        except Exception as error:  # If raised, the group would be tried again, and find no counts.
            return error
        return True
