"""Makes time partitions ahead, and drops old ones. Safe from any number of processes.

While a change waits for a lock, others queue behind it. So each gives up quickly, and a later round tries
again. Rows go to the default partition meanwhile.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Table, text

from dispatcher.common import clock
from dispatcher.common.errors import Locked
from dispatcher.db import failures
from dispatcher.db.database import Database
from dispatcher.db.partitions import layout
from dispatcher.db.partitions.layout import DAY, SECOND, Partition
from dispatcher.db.tables import IS_FINAL, LOG, deliveries

# How many partitions' worth of time is kept ready.
AHEAD = 3
# A retention of more days than this gets longer partitions, and a short one is split into at least FEWEST.
_MOST, _FEWEST = 90, 6
_SHORTEST = 10 * SECOND
_LOCK_WAIT_MS = 100
# A database that is never idle for that long would otherwise fill its disk.
_LOCK_WAIT_WHEN_OVERDUE_MS = 1000
# A partitioned table can have no unique index that lacks its key, so each partition has its own.
_UNIQUE_INDEXES = text(
    "SELECT pg_get_indexdef(indexrelid) AS definition, pg_get_constraintdef(pg_constraint.oid) AS constraint"
    " FROM pg_index LEFT JOIN pg_constraint ON conindid = indexrelid AND contype IN ('p', 'u')"
    " WHERE indrelid = to_regclass(:name) AND indisunique"
)
_HOLDERS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = to_regclass(:name)"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_TRY_LOCK = text(
    "SELECT pg_try_advisory_xact_lock(CAST(CAST(to_regclass('webhook_events') AS oid) AS bigint))"
)


def width_for(retention_days: float) -> int:
    if retention_days >= _FEWEST:
        return math.ceil(retention_days / _MOST) * DAY
    return max(int(retention_days * DAY / _FEWEST) // SECOND * SECOND, _SHORTEST)


def create_ahead(database: Database, retention_days: float) -> None:
    """Raises Locked if it gave up."""
    if database.is_sqlite:
        return
    width, now = width_for(retention_days), clock.to_microseconds(clock.now())
    while True:
        with _changing(database, _LOCK_WAIT_MS) as connection:
            start = max([now // width * width, *(each.end for each in layout.read(connection))])
            if start >= now + AHEAD * width or not connection.scalar(_TRY_LOCK):
                return
            # Read again, since another process may have held the lock until just now.
            if all(each.end <= start for each in layout.read(connection)):
                create(connection, Partition(start, (start // width + 1) * width))


def create(connection: Connection, partition: Partition) -> None:
    """Attaching comes last, since it makes changes of customers and endpoints wait until the commit."""
    execute = connection.exec_driver_sql
    for table in LOG:
        name = partition.name_in(table)
        execute(f"CREATE TABLE {name} (LIKE {table.name} INCLUDING ALL)")
        for unique in connection.execute(_UNIQUE_INDEXES, {"name": default_of(table)}).all():
            if unique.constraint:
                execute(f"ALTER TABLE {name} ADD {unique.constraint}")
            else:
                execute(f"CREATE UNIQUE INDEX ON {name} USING {unique.definition.partition(' USING ')[2]}")
    execute(f"ALTER TABLE {partition.name_in(deliveries)} ADD CHECK ({IS_FINAL})")
    for table in LOG:
        bounds = f"FROM ({partition.start}) TO ({partition.end})"
        execute(f"ALTER TABLE {table.name} ATTACH PARTITION {partition.name_in(table)} FOR VALUES {bounds}")


def drop(database: Database, partition: Partition, *, is_overdue: bool = False) -> None:
    """A table at a time, so that it holds no lock while it waits for another. Raises Locked if it gave up."""
    wait_ms = _LOCK_WAIT_WHEN_OVERDUE_MS if is_overdue else _LOCK_WAIT_MS
    for table in reversed(LOG):
        _require_no_long_reader(database, table, wait_ms)
        with _changing(database, wait_ms) as connection:
            if not connection.scalar(_TRY_LOCK):
                return
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {partition.name_in(table)}")


def _require_no_long_reader(database: Database, table: Table, wait_ms: int) -> None:
    """Watches the table's lock without asking for it, so that nothing queues behind a backup at all."""
    holders: set[str] | None = None
    ends_at = time.monotonic() + wait_ms / 1000
    while time.monotonic() < ends_at:
        with database.read() as connection:
            found = set(connection.scalars(_HOLDERS, {"name": table.name}))
        if not (holders := found if holders is None else holders & found):
            return
        time.sleep(0.02)
    raise Locked(failures.LOCKED_MESSAGE)


def default_of(table: Table) -> str:
    return f"{table.name}_default"


@contextmanager
def _changing(database: Database, lock_wait_ms: int) -> Iterator[Connection]:
    with database.write() as connection:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = {lock_wait_ms}")
        yield connection
    layout.forget(connection.engine)
