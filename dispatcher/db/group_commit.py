"""Merges concurrent calls into one, so that they share a statement and a commit.

The benchmark rows `emit`, `drain` and `receiver` depend on it.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dispatcher.common.errors import Unavailable
from dispatcher.db import shares
from dispatcher.db.isolation import isolating

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(slots=True, eq=False)
class _Call(Generic[Item, Result]):
    item: Item
    outcome: list[Result | Exception] = field(default_factory=list)
    wake: threading.Lock = field(default_factory=lambda: threading.Lock())


class GroupCommit(Generic[Item, Result]):
    """Calls `handle` with the items that are waiting; it returns a result or an exception for each.

    There is no timer and no thread: the first caller runs the batch for those behind it, and
    whoever arrives meanwhile makes up the next. Under gevent, `gather` lets other greenlets join first.
    A batch is full once its items weigh `limit`.
    """

    def __init__(
        self,
        handle: Callable[[list[Item]], Sequence[Result | Exception]],
        *,
        limit: float = 200,
        weigh: Callable[[Item], float] = lambda _: 1,
        gather: Callable[[], object] = lambda: None,
    ) -> None:
        self._handle = handle
        self._limit = limit
        self._weigh = weigh
        self._gather = gather
        self._lock = threading.Lock()
        self._waiting: dict[_Call[Item, Result], None] = {}

    def __call__(self, item: Item) -> Result:
        call: _Call[Item, Result] = _Call(item)
        call.wake.acquire()
        try:
            with self._lock:
                self._waiting[call] = None
                is_first = len(self._waiting) == 1
            if not is_first:
                call.wake.acquire()
            if not call.outcome:
                self._lead()
        finally:
            if not call.outcome:  # A caller that is interrupted would never lead the next batch.
                self._leave([call])
        if isinstance(outcome := call.outcome[0], Exception):
            raise outcome
        return outcome

    def _lead(self) -> None:
        self._gather()
        with self._lock:
            batch, weight = [], 0.0
            for call in self._waiting:
                batch.append(call)
                if (weight := weight + self._weigh(call.item)) >= self._limit:
                    break
        # What the others get if the leader is interrupted, since their work may or may not be done.
        outcomes: Sequence[Result | Exception] = [Unavailable("The work was interrupted.")] * len(batch)
        try:
            with shares.borrowing_as(None):  # It is for all of them, so it is not the leader's to wait for.
                outcomes = isolating(self._handle, [call.item for call in batch])
        finally:
            for call, outcome in zip(batch, outcomes, strict=True):
                call.outcome.append(outcome)
            self._leave(batch)

    def _leave(self, calls: list[_Call[Item, Result]]) -> None:
        """Wakes these callers, and whoever comes to the front of the queue by it."""
        with self._lock:
            was_first = next(iter(self._waiting), None)
            leaving = [call for call in calls if call in self._waiting]
            for call in leaving:
                del self._waiting[call]
                if call is not was_first:
                    call.wake.release()
            if self._waiting and (first := next(iter(self._waiting))) is not was_first:
                first.wake.release()
