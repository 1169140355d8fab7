"""Merges concurrent calls into one, so that many requests share a statement and a commit."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dispatcher.base.errors import Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(slots=True)
class _Call(Generic[Item, Result]):
    item: Item
    outcome: list[Result | Exception] = field(default_factory=list)
    wake: threading.Lock = field(default_factory=lambda: threading.Lock())


class Batcher(Generic[Item, Result]):
    """Calls `handle` with the items that are waiting; it returns a result or an exception for each.

    There is no timer and no thread: the first caller in line runs the batch for those behind it, and
    whoever arrives meanwhile makes up the next. Under gevent, `gather` lets other greenlets join first.
    """

    def __init__(
        self,
        handle: Callable[[list[Item]], Sequence[Result | Exception]],
        *,
        limit: int = 200,
        gather: Callable[[], object] = lambda: None,
    ) -> None:
        self._handle = handle
        self._limit = limit
        self._gather = gather
        self._lock = threading.Lock()
        self._line: deque[_Call[Item, Result]] = deque()

    def __call__(self, item: Item) -> Result:
        call: _Call[Item, Result] = _Call(item)
        call.wake.acquire()
        with self._lock:
            self._line.append(call)
            is_first = len(self._line) == 1
        if not is_first:
            call.wake.acquire()
        if not call.outcome:
            self._lead()
        if isinstance(outcome := call.outcome[0], Exception):
            raise outcome
        return outcome

    def _lead(self) -> None:
        self._gather()
        with self._lock:
            batch = [self._line[index] for index in range(min(len(self._line), self._limit))]
        outcomes: Sequence[Result | Exception] = [Unavailable("The process is stopping.")] * len(batch)
        try:
            outcomes = self._isolating([call.item for call in batch])
        finally:
            with self._lock:
                for call, outcome in zip(batch, outcomes, strict=True):
                    self._line.popleft()
                    call.outcome.append(outcome)
                    call.wake.release()
                if self._line:
                    self._line[0].wake.release()

    def _isolating(self, items: list[Item]) -> Sequence[Result | Exception]:
        """Halves a batch that raises, so one bad item fails alone. An outage fails them all."""
        try:
            return self._handle(items)
        except Exception as error:
            if len(items) == 1 or isinstance(error, Unavailable):
                return [error] * len(items)
        middle = len(items) // 2
        return [*self._isolating(items[:middle]), *self._isolating(items[middle:])]
