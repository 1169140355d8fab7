"""Which time partitions exist, and in which partition a row belongs.

All rows of one event have the same `partition_key` but for its sign: the microsecond at which the event was
accepted. A row with a positive key lies in the time partition for that moment, and was made on that day. So
its id tells where to look. Any other row lies in the table's default partition, with a negative key.

The key 0 is for an event that has no part in this, and whose rows all stay in the default partitions.
"""

import re
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, Table, text

from dispatcher.common import clock
from dispatcher.db.tables import LOG

SECOND = 1_000_000
DAY = 86_400 * SECOND
# Far more than the clocks of two machines may differ by.
CLOCK_SKEW = 600 * SECOND
_CACHED_SECONDS = 5
_START_FORMAT = "%Y%m%d%H%M%S"
_SUFFIX = re.compile(r"_(\d{14})_(\d+)$")
# It reads no partition's bounds, which would wait for that partition's lock.
_NAMES = text(
    "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid"
    f" WHERE inhparent IN ({', '.join(f'to_regclass({table.name!r})' for table in LOG)})"
)


class Partition(NamedTuple):
    """A range of keys, without its `end`. Each of the log's tables has a table for it."""

    start: int
    end: int

    def name_in(self, table: Table) -> str:
        start = clock.from_microseconds(self.start).strftime(_START_FORMAT)
        return f"{table.name}_{start}_{(self.end - self.start) // SECOND}"

    @classmethod
    @lru_cache(1000)
    def named(cls, name: str) -> "Partition | None":
        if not (found := _SUFFIX.search(name)):
            return None
        start = clock.to_microseconds(datetime.strptime(found[1], _START_FORMAT).replace(tzinfo=UTC))
        return cls(start, start + int(found[2]) * SECOND)


class _Known(NamedTuple):
    read_at: float
    whole: list[Partition]
    # For each day's number, the days of its partition.
    days: dict[int, range]


_cache: WeakKeyDictionary[Engine, _Known] = WeakKeyDictionary()


def is_partitioned(connection: Connection) -> bool:
    return connection.dialect.name != "sqlite"


def read(connection: Connection) -> Counter[Partition]:
    """With how many of the log's tables have each. One that is being dropped lacks some."""
    names = connection.scalars(_NAMES) if is_partitioned(connection) else ()
    return Counter(filter(None, map(Partition.named, names)))


def existing(connection: Connection) -> Sequence[Partition]:
    """The whole ones, oldest first, as they were a few seconds ago."""
    return _known(connection).whole


def known_days(connection: Connection) -> dict[int, range]:
    """The numbers of the days that may have rows in time partitions, each with all days of its partition."""
    if not is_partitioned(connection):
        return {}
    now = clock.to_microseconds(clock.now())
    # The present has a partition that is newer than the cached list, if workers have just started.
    present = {day: range(day, day + 1) for day in ((now - CLOCK_SKEW) // DAY, (now + CLOCK_SKEW) // DAY)}
    return present | _known(connection).days


def _known(connection: Connection) -> _Known:
    known = _cache.get(connection.engine)
    if known is None or time.monotonic() > known.read_at + _CACHED_SECONDS:
        found = read(connection)
        spans = [range(start // DAY, (end - 1) // DAY + 1) for start, end in found]
        whole = sorted(each for each, tables in found.items() if tables == len(LOG))
        known = _Known(time.monotonic(), whole, {day: each for each in spans for day in each})
        _cache[connection.engine] = known
    return known


def forget(engine: Engine) -> None:
    _cache.pop(engine, None)


def place(partitions: Sequence[Partition], key: int, made_at: datetime) -> int:
    """The key for a row of that key's event. It is negative if no time partition may take the row."""
    key = abs(key)
    is_same_day = clock.to_microseconds(made_at) // DAY == key // DAY
    return key if is_same_day and any(start <= key < end for start, end in reversed(partitions)) else -key
