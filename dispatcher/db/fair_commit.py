"""Small writes share a transaction. One that is large, or meets a lock there, gets its own."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from dispatcher.common.errors import Locked, Overloaded, Unavailable
from dispatcher.db.group_commit import GroupCommit

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_ROWS_TO_SHARE = 25
# Fewer than the pool's connections, so that customers who all wait for locks leave some to the rest.
_OWN_TRANSACTIONS = 4
_WAIT_IF_LARGE = 20
_WAIT_IF_LOCKED = 1
_BUSY = "Too much is waiting for the database. Nothing was stored; try again shortly."


class TooLargeToShare(Exception):
    """The result for an item whose size shows only inside the shared transaction."""


class FairCommit(Generic[Item, Result]):
    """Keeps one customer's large or locked write from delaying another's (`scripts/bench fairness`).

    `write(items, is_shared)` makes one transaction, and returns a result or an exception for each item.
    A shared one must hardly wait for a lock. `rows` is the work of an item, in small rows.
    """

    def __init__(
        self,
        write: Callable[[list[Item], bool], Sequence[Result | Exception]],
        rows: Callable[[Item], float],
        gather: Callable[[], object],
    ) -> None:
        self._write, self._rows = write, rows
        self._shared = GroupCommit[Item, Result](lambda items: write(items, True), weigh=rows, gather=gather)
        self._own_transactions = threading.Semaphore(_OWN_TRANSACTIONS)
        self._of_customer: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def commit(self, item: Item, customer: str) -> Result:
        try:
            if self._rows(item) <= MOST_ROWS_TO_SHARE:
                return self._shared(item)
        except Locked as locked:
            return self._alone(item, customer, _WAIT_IF_LOCKED, locked)
        except TooLargeToShare:
            pass
        return self._alone(item, customer, _WAIT_IF_LARGE, Overloaded(_BUSY))

    def _alone(self, item: Item, customer: str, wait: float, rejection: Unavailable) -> Result:
        """One at a time for each customer, so that none can take all of these transactions."""
        with ExitStack() as held:
            for limit in (
                self._of_customer.setdefault(customer, threading.Semaphore()),
                self._own_transactions,
            ):
                if not limit.acquire(timeout=wait):
                    raise rejection
                held.callback(limit.release)
            [result] = self._write([item], False)
        if isinstance(result, Exception):
            raise result
        return result
