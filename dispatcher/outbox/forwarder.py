"""Moves committed rows from the product's outbox to the API.

A row is deleted only after the API has accepted it, and its id makes a second submission a repeat. So
there are no locks and no cursor: a crash loses nothing, and a row that commits late is still found.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, takewhile
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, cast

from sqlalchemy import (
    ColumnElement,
    Engine,
    LargeBinary,
    Text,
    create_engine,
    exc,
    func,
    inspect,
    select,
)

from dispatcher.base import backoff, database_urls
from dispatcher.base.errors import Forbidden, Misconfigured, Problem, Unauthenticated, outage_reason
from dispatcher.base.logs import log
from dispatcher.client import Client, fields
from dispatcher.contract.batches import submit_around_refusals
from dispatcher.contract.inputs import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from dispatcher.outbox import rows
from dispatcher.outbox.rows import OUTBOX

SETTING = "DISPATCHER_OUTBOX_DATABASE_URL"
# SQL counts characters, each of up to four bytes; the rest is room for the ids.
_BATCH_CHARACTERS = MAX_BATCH_BYTES // 5
_IS_WAITING = OUTBOX.c.rejection.is_(None)


class _Waiting(NamedTuple):
    position: int
    id: str
    event: str | bytes


@contextmanager
def opened(url: str) -> Iterator[Engine]:
    """The product's database as it is: none of its settings is changed, and nothing is created."""
    engine = _create_engine(url)
    try:
        if not inspect(engine).has_table(OUTBOX.name):
            raise Misconfigured(
                f"has no table {OUTBOX.name}. Declare it with `outbox.table(metadata)` and migrate.",
                field=SETTING,
            )
        yield engine
    except exc.DBAPIError as error:
        raise Misconfigured(f"cannot be used: {outage_reason(error)}", field=SETTING) from None
    finally:
        engine.dispose()


def run(engine: Engine, client: Client, interval: float, stop_signals: SimpleQueue[int]) -> None:
    """Outlasts outages on both sides. Only a signal or a fault in its own settings ends it."""
    failures, is_checked = 0, False
    while True:
        try:
            if not is_checked:
                client.emit_batch([])  # A wrong key shows now, not at the first event.
                is_checked = True
                log.info("outbox_started")
            pause, failures = 0 if any(forward_batch(engine, client)) else interval, 0
        except (Misconfigured, Unauthenticated, Forbidden):
            raise
        except (Problem, exc.DBAPIError) as error:
            engine.dispose()  # After a failover, the kept connection may lead to a standby.
            failures += 1
            pause = backoff.delay(min(failures, 10), base=0.25, factor=2, cap=10)
            log.warning("outbox_waiting", reason=outage_reason(error), seconds=round(pause, 1))
        with suppress(Empty):
            stop_signals.get(timeout=pause)
            return


def forward_batch(engine: Engine, client: Client) -> tuple[int, int]:
    """How many rows were forwarded, and how many set aside. No transaction is open while the API works."""
    batch = _next_batch(engine)
    if not batch:
        return 0, 0

    def submit(some: Sequence[_Waiting]) -> None:
        client.emit_batch([cast(fields.NewEvent, rows.read(row.id, row.event)) for row in some])
        with engine.begin() as connection:
            connection.execute(OUTBOX.delete().where(*_exactly(some)))

    rejected = 0
    for row, problem in submit_around_refusals(batch, submit):
        # The reason may quote a field's name, which may hold a NUL that PostgreSQL would refuse.
        reason = f"{problem.code}: {problem}".replace("\0", "\\0")
        with engine.begin() as connection:
            connection.execute(OUTBOX.update().where(*_exactly([row])).values(rejection=reason))
        log.warning("outbox_row_rejected", position=row.position, event_id=row.id, code=problem.code)
        rejected += 1
    log.debug("outbox_forwarded", count=len(batch) - rejected)
    return len(batch) - rejected, rejected


def list_rejected(engine: Engine) -> Iterator[dict[str, Any]]:
    statement = select(*OUTBOX.c["position", "id", "rejection"]).where(~_IS_WAITING)
    with engine.connect() as connection:
        yield from map(dict, connection.execute(statement.order_by(OUTBOX.c.position)).mappings())


def retry_rejected(engine: Engine, event_ids: Sequence[str]) -> int:
    """Without ids, all of them."""
    chosen = [OUTBOX.c.id.in_(event_ids)] if event_ids else []
    with engine.begin() as connection:
        return connection.execute(
            OUTBOX.update().where(~_IS_WAITING, *chosen).values(rejection=None)
        ).rowcount


def _create_engine(url: str) -> Engine:
    try:
        parsed = database_urls.parse(url.strip())
        if parsed.drivername == "sqlite" and not Path(parsed.database or "").is_file():
            raise Misconfigured(f"names {parsed.database}, which is not a file.", field=SETTING)
        # Poolers may not keep prepared statements.
        options = {"prepare_threshold": None} if parsed.get_backend_name() == "postgresql" else {}
        return create_engine(parsed, hide_parameters=True, connect_args=options)
    except ImportError as error:
        raise Misconfigured(f"needs the driver {error.name}. Install it.", field=SETTING) from None
    except (exc.ArgumentError, ValueError):
        raise Misconfigured(
            "must be your product's database, such as postgres://user@host/name.", field=SETTING
        ) from None


def _next_batch(engine: Engine) -> Sequence[_Waiting]:
    # SQLite stores text that is not UTF-8, and reading it as text would fail the whole batch.
    event = OUTBOX.c.event.cast(LargeBinary() if engine.dialect.name == "sqlite" else Text()).label("event")
    waiting = select(OUTBOX.c.position).where(_IS_WAITING).order_by(OUTBOX.c.position)
    with engine.connect() as connection:
        sizes = connection.execute(waiting.add_columns(func.length(event)).limit(MAX_BATCH_EVENTS)).all()
        if not sizes:
            return []
        fitting = list(takewhile(_BATCH_CHARACTERS.__ge__, accumulate(size for _, size in sizes)))
        chosen = OUTBOX.c.position.in_([position for position, _ in sizes[: len(fitting) or 1]])
        return [
            _Waiting(*row)
            for row in connection.execute(waiting.add_columns(OUTBOX.c.id, event).where(chosen))
        ]


def _exactly(some: Sequence[_Waiting]) -> list[ColumnElement[bool]]:
    """With the ids, in case another forwarder deleted a row and the table gave its position to a new one."""
    return [OUTBOX.c.position.in_([row.position for row in some]), OUTBOX.c.id.in_([row.id for row in some])]
