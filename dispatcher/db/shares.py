"""Who is asking for a database connection, and how many of a process's connections they may hold.

Work without a Borrower is the process's own: key look-ups, probes, and the commits that customers share.
It is served first, and two connections are kept for it. docs/guarantees.md has the whole budget.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from dispatcher.common.errors import Locked

_RESERVED = 2


@dataclass(eq=False)
class Share:
    """One kind of work may hold this `fraction` of the connections, and waits `wait` seconds for one."""

    fraction: float
    wait: float


# Pages, API calls other than emits, and a worker's housekeeping.
GENERAL = Share(3 / 8, wait=10)
# Batches, large events and polls.
OWN_TRANSACTIONS = Share(4 / 8, wait=20)
# The writes of customers who have just met a lock.
LOCKED = Share(2 / 8, wait=1)


class LockedShareFull(Locked):
    """Others hold all of that share, so nothing is known of the caller's own lock."""


@dataclass(eq=False)
class Borrower:
    """An `owner`, such as a customer, holds one connection at a time. So never ask for two."""

    share: Share
    owner: Hashable
    # For a request: whether its client has hung up.
    has_left: Callable[[], bool] | None = None
    has_written: bool = False

    @property
    def may_be_stopped(self) -> bool:
        """A request that has begun to write is carried through, or it would stay half done."""
        return self.has_left is not None and not self.has_written


current: ContextVar[Borrower | None] = ContextVar("borrower", default=None)


@contextmanager
def borrowing_as(borrower: Borrower | None) -> Iterator[None]:
    token = current.set(borrower)
    try:
        yield
    finally:
        current.reset(token)


def allows(borrower: Borrower, holding: Sequence[Borrower], connections: int) -> bool:
    """`holding` are the borrowers who have one of the process's `connections` now."""
    of_share = sum(each.share is borrower.share for each in holding)
    return (
        all(each.owner != borrower.owner for each in holding)
        and of_share < max(1, int(connections * borrower.share.fraction))
        and len(holding) < max(1, connections - _RESERVED)
    )
