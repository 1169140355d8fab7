"""Batches everyone's quick writes together, and keeps each owner's slow ones out of their way."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, Protocol, TypeVar

from dispatcher.common.errors import Locked, Overloaded
from dispatcher.db.group_commit import GroupCommit

Item = TypeVar("Item")
Result = TypeVar("Result", covariant=True)

# The most that one owner's items may weigh in the shared lane. A unit is about one small row.
LIGHT = 200
_OWN_BATCH = 1000
# Fewer than the pool's connections, so that owners who all wait for locks leave some to the rest.
_OWN_LANES_AT_ONCE = 4
# Work that has met a lock had better hear of that soon.
_WAIT_FOR_TURN = {"locked": 1, "heavy": 20}


class Heavy(Exception):
    """The result for an item that turns out to be too much work for the shared lane."""


class Handler(Protocol[Item, Result]):
    def __call__(self, items: list[Item], /, *, is_shared: bool) -> Sequence[Result | Exception]:
        """In the shared lane it must hardly wait for a lock, and may answer Heavy."""


class Lanes(Generic[Item, Result]):
    """Like GroupCommit. A heavy item, or one that meets a lock, goes to the lane of its owner."""

    def __init__(
        self,
        handle: Handler[Item, Result],
        *,
        owner: Callable[[Item], Hashable],
        limit: float,
        gather: Callable[[], object],
        weigh: Callable[[Item], float] = lambda _: 1,
    ) -> None:
        self._handle, self._owner, self._weigh = handle, owner, weigh
        self._shared = GroupCommit(partial(handle, is_shared=True), limit=limit, weigh=weigh, gather=gather)
        self._lock = threading.Lock()
        self._own: dict[Hashable, GroupCommit[Item, Result]] = {}
        self._callers: Counter[Hashable] = Counter()
        self._turns = threading.Semaphore(_OWN_LANES_AT_ONCE)

    def __call__(self, item: Item) -> Result:
        owner = self._owner(item)
        if owner not in self._own and self._weigh(item) <= LIGHT:
            with suppress(Heavy, Locked):
                return self._shared(item)
        with self._lock:
            if owner not in self._own:
                self._own[owner] = GroupCommit(self._take_turn, limit=_OWN_BATCH, weigh=self._weigh)
            self._callers[owner] += 1
        try:
            return self._own[owner](item)
        finally:
            with self._lock:
                self._callers[owner] -= 1
                if not self._callers[owner]:
                    del self._own[owner], self._callers[owner]

    def _take_turn(self, items: list[Item]) -> Sequence[Result | Exception]:
        """An item may be here for another owner's lock, so a light one first tries without a turn."""
        results: Sequence[Result | Exception] = [Heavy()] * len(items)
        if sum(map(self._weigh, items)) <= LIGHT:
            try:
                results = self._handle(items, is_shared=True)
            except Locked:
                return self._in_turn(items, "locked")
        heavy = [item for item, result in zip(items, results, strict=True) if isinstance(result, Heavy)]
        later = iter(self._in_turn(heavy, "heavy") if heavy else ())
        return [next(later) if isinstance(result, Heavy) else result for result in results]

    def _in_turn(self, items: list[Item], reason: str) -> Sequence[Result | Exception]:
        if not self._turns.acquire(timeout=_WAIT_FOR_TURN[reason]):
            refusal = Overloaded(
                "Too much is waiting for the database. Nothing was stored; try again shortly."
            )
            return [refusal] * len(items)
        try:
            return self._handle(items, is_shared=False)
        finally:
            self._turns.release()
