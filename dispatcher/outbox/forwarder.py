"""Moves committed rows from the product's outbox to the API.

A row is deleted only after the API has accepted it, and its id makes a second submission a repeat. So
there are no locks and no cursor: a crash loses nothing, and a row that commits late is still found.
"""

import signal
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, takewhile
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol, cast

from dispatcher.client import Client, fields
from dispatcher.common import backoff
from dispatcher.common.errors import (
    Conflict,
    Forbidden,
    Misconfigured,
    Problem,
    Unauthenticated,
    outage_reason,
)
from dispatcher.common.logs import log
from dispatcher.contract.batches import submit_around_refusals
from dispatcher.contract.inputs import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from dispatcher.outbox import rows

# SQL counts characters, each of up to four bytes; the rest is room for the ids.
_BATCH_CHARACTERS = MAX_BATCH_BYTES // 5


class Waiting(NamedTuple):
    position: int
    id: str
    event: str | bytes


class Outbox(Protocol):
    """The table, through SQLAlchemy or through Django. No call leaves a transaction open.

    A change matches ids as well as positions, in case another forwarder deleted a row and the table gave
    its position to a new one.
    """

    outages: tuple[type[Exception], ...]

    def sizes(self, limit: int) -> Sequence[tuple[int, int]]:
        """The position and the length of the oldest rows that wait."""

    def read(self, positions: Sequence[int]) -> Sequence[Waiting]: ...
    def delete(self, some: Sequence[Waiting]) -> None: ...
    def reject(self, row: Waiting, reason: str) -> None: ...
    def disconnect(self) -> None: ...


def catch_stop_signals() -> SimpleQueue[int]:
    # Not an Event, whose `set` deadlocks if the signal comes while `wait` holds its lock.
    caught: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: caught.put(received))
    return caught


def run(outbox: Outbox, interval: float, stop_signals: SimpleQueue[int]) -> None:
    """Outlasts outages on both sides. Only a signal or a fault in its own settings ends it."""
    failures, is_checked = 0, False
    passing: tuple[type[Exception], ...] = (Problem, *outbox.outages)
    with Client(timeout=20, retries=0) as client:
        while True:
            try:
                if not is_checked:
                    client.emit_batch([])  # A wrong key shows now, not at the first event.
                    is_checked = True
                    log.info("outbox_started")
                pause, failures = 0 if any(forward_batch(outbox, client)) else interval, 0
            except (Misconfigured, Unauthenticated, Forbidden):
                raise
            except passing as error:
                outbox.disconnect()  # After a failover, the kept connection may lead to a standby.
                failures += 1
                pause = backoff.delay(min(failures, 10), base=0.25, factor=2, cap=10)
                log.warning("outbox_waiting", reason=outage_reason(error), seconds=round(pause, 1))
            with suppress(Empty):
                stop_signals.get(timeout=pause)
                return


def forward_all(outbox: Outbox) -> tuple[int, int]:
    """Batch after batch, until none waits."""
    forwarded = set_aside = 0
    with Client() as client:
        while any(counts := forward_batch(outbox, client)):
            forwarded, set_aside = forwarded + counts[0], set_aside + counts[1]
    return forwarded, set_aside


def forward_batch(outbox: Outbox, client: Client) -> tuple[int, int]:
    """How many rows were forwarded, and how many set aside. No transaction is open while the API works."""
    batch = _next_batch(outbox)
    if not batch:
        return 0, 0

    def submit(some: Sequence[Waiting]) -> None:
        events = [cast(fields.NewEvent, rows.read(row.id, row.event)) for row in some]
        try:
            client.emit_batch(events)
        except Conflict:
            if len(events) > 1:
                raise
            # Each row is dated when it is written, so a repeat differs from the first in that alone.
            events[0].pop("timestamp", None)
            client.emit_batch(events)
        outbox.delete(some)

    rejected = 0
    for row, problem in submit_around_refusals(batch, submit):
        # The reason may quote a field's name, which may hold a NUL that PostgreSQL would refuse.
        outbox.reject(row, f"{problem.code}: {problem}".replace("\0", "\\0"))
        log.warning("outbox_row_rejected", position=row.position, event_id=row.id, code=problem.code)
        rejected += 1
    log.debug("outbox_forwarded", count=len(batch) - rejected)
    return len(batch) - rejected, rejected


def _next_batch(outbox: Outbox) -> Sequence[Waiting]:
    sizes = outbox.sizes(MAX_BATCH_EVENTS)
    if not sizes:
        return []
    fitting = list(takewhile(_BATCH_CHARACTERS.__ge__, accumulate(size for _, size in sizes)))
    return outbox.read([position for position, _ in sizes[: len(fitting) or 1]])
