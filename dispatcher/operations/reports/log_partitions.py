"""How the log's time partitions stand, for the metrics and the doctor."""

from typing import NamedTuple

from sqlalchemy import text

from dispatcher.common import clock
from dispatcher.db.partitions import layout
from dispatcher.db.partitions.layout import SECOND, Partition
from dispatcher.db.tables import LOG
from dispatcher.engine.services import Services

# As of the last vacuum or analysis. The exact size would wait for each table's lock.
_BYTES = text("""
    WITH parts AS (
        SELECT oid, reltoastrelid FROM pg_class WHERE oid = to_regclass('webhook_event_keys')
            OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY(CAST(:tables AS regclass[])))
    ), heaps AS (SELECT oid FROM parts UNION SELECT reltoastrelid FROM parts)
    SELECT sum(relpages) * CAST(current_setting('block_size') AS int) FROM pg_class WHERE oid IN (
        SELECT oid FROM heaps UNION SELECT indexrelid FROM pg_index JOIN heaps ON oid = indrelid
    )""")


class LogPartitions(NamedTuple):
    # Oldest first.
    partitions: list[Partition]
    # For how long new events will find one.
    ahead_seconds: float
    bytes: int


def read(services: Services) -> LogPartitions | None:
    """None on SQLite."""
    if services.database.is_sqlite:
        return None
    with services.database.read() as connection:
        partitions = sorted(layout.read(connection))
        size = connection.scalar(_BYTES, {"tables": [each.name for each in LOG]})
    covered_to = now = clock.to_microseconds(clock.now())
    for start, end in partitions:
        covered_to = end if start <= covered_to < end else covered_to
    return LogPartitions(partitions, (covered_to - now) / SECOND, int(size))
