"""Moves committed rows from the product's outbox to the API.

A row is deleted only after the API has accepted it, and its id makes a second submission a repeat. So
there are no locks and no cursor: a crash loses nothing, and a row that commits late is still found.
"""

import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, cast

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
from dispatcher.contract.batches import ENVIRONMENT_REJECTIONS, submit_isolating_rejections
from dispatcher.contract.inputs import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from dispatcher.outbox import rows
from dispatcher.outbox.storage import Outbox, Row

# SQL counts characters, each of up to four bytes; the rest is room for the ids.
_BATCH_CHARACTERS = MAX_BATCH_BYTES // 5


class _Waiting(NamedTuple):
    row: Row
    environment: str | None
    event: dict[str, Any]


def run(outbox: Outbox, interval: float, environment: str | None) -> None:
    """Waits out outages on both sides. Only a signal or an error in its own settings ends it."""
    # Not an Event, whose `set` deadlocks if the signal comes while `wait` holds its lock.
    stop_signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop_signals.put(received))
    failures, is_checked = 0, False
    temporary: tuple[type[Exception], ...] = (Problem, *outbox.outages)
    with Client(timeout=20, retries=0, environment=environment) as client:
        while True:
            try:
                if not is_checked:
                    check(client)
                    is_checked = True
                    log.info("outbox_started")
                pause, failures = 0 if any(forward_batch(outbox, client)) else interval, 0
            except (Misconfigured, Unauthenticated, Forbidden):
                raise
            except temporary as error:
                outbox.disconnect()  # After a failover, the kept connection may lead to a standby.
                failures += 1
                pause = backoff.delay(min(failures, 10), base=0.25, factor=2, cap=10)
                log.warning("outbox_waiting", reason=outage_reason(error), seconds=round(pause, 1))
            with suppress(Empty):
                stop_signals.get(timeout=pause)
                return


def check(client: Client) -> None:
    """A wrong key or `--environment` shows now, and not as a rejection of every row."""
    try:
        client.emit_batch([])
    except Problem as problem:
        if problem.code in ENVIRONMENT_REJECTIONS:
            raise Misconfigured(problem.detail, field="--environment") from None
        raise


def forward_batch(outbox: Outbox, client: Client) -> tuple[int, int]:
    """How many rows were forwarded, and how many rejected. No transaction is open while the API works."""
    if not (batch := outbox.oldest(MAX_BATCH_EVENTS, _BATCH_CHARACTERS)):
        return 0, 0
    rejected = 0
    for row, problem in _forward(outbox, client, batch):
        # The reason may quote a field's name, which may hold a NUL that PostgreSQL would refuse.
        outbox.reject(row, f"{problem.code}: {problem}".replace("\0", "\\0"))
        log.warning("outbox_row_rejected", position=row.position, event_id=row.id, code=problem.code)
        rejected += 1
    log.debug("outbox_forwarded", count=len(batch) - rejected)
    return len(batch) - rejected, rejected


def _forward(outbox: Outbox, client: Client, batch: Sequence[Row]) -> Iterator[tuple[Row, Problem]]:
    """Submits the rows in order, each to its environment, and yields those that are rejected."""
    waiting = []
    for row in batch:
        try:
            waiting.append(_Waiting(row, *rows.read(row.id, row.event)))
        except Problem as problem:
            yield row, problem
    # Only neighbours go together: a row that names no environment may be for the same one as any other.
    for environment, its in groupby(waiting, lambda each: each.environment):
        submit = partial(_submit, outbox, client.in_environment(environment) if environment else client)
        yield from ((each.row, problem) for each, problem in submit_isolating_rejections(list(its), submit))


def _submit(outbox: Outbox, client: Client, some: Sequence[_Waiting]) -> None:
    events = [cast(fields.NewEvent, each.event) for each in some]
    try:
        client.emit_batch(events)
    except Conflict:
        if len(events) > 1:
            raise
        # Each row is dated when it is written, so a repeat differs from the first in that alone.
        events[0].pop("timestamp", None)
        client.emit_batch(events)
    outbox.delete([each.row for each in some])
