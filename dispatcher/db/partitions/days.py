"""Lists the days whose time partitions may hold some rows. A day is given as its first key."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    CompoundSelect,
    Connection,
    Integer,
    Select,
    Table,
    and_,
    any_,
    bindparam,
    false,
    func,
    select,
    true,
    union_all,
)

from dispatcher.common import clock, ids
from dispatcher.db.partitions import layout, pruning
from dispatcher.db.partitions.layout import DAY
from dispatcher.db.statements import among, among_selected, rarely_false
from dispatcher.db.tables import endpoints, environments, usage, usage_changes

T = TypeVar("T")

# The most days that one statement sees. It locks each index of each partition, and PostgreSQL has room for
# only a few thousand locks by default.
MOST_AT_ONCE = 16


def between(
    connection: Connection, since: datetime | None = None, until: datetime | None = None
) -> list[int]:
    """Oldest first. Partitions that were made ahead are left out."""
    first = clock.to_microseconds(since or clock.EPOCH)
    last = clock.to_microseconds(clock.now()) + layout.CLOCK_SKEW
    last = min(last, clock.to_microseconds(until)) if until else last
    return [day * DAY for day in sorted(layout.known_days(connection)) if first // DAY <= day <= last // DAY]


def of_keys(keys: Iterable[int]) -> list[int]:
    return sorted({abs(each) // DAY * DAY for each in keys if each})


def with_traffic(
    connection: Connection,
    days: Sequence[int],
    customer_id: Sequence[str] = (),
    endpoint_id: Sequence[str] = (),
    type: Sequence[str] = (),
    environment: Sequence[str] = (),
) -> list[int]:
    """Those of `days` on which such events were accepted, in the same order. The names are the log's columns.

    The usage counts tell, since they cover every event in a time partition. So a quiet customer's page costs
    what it shows, however many partitions there are.
    """
    if len(days) < 3 or not (customer_id or endpoint_id or type or environment):
        return list(days)
    numbers = {day: clock.day_number(clock.from_microseconds(day)) for day in days}
    names = {"customers": customer_id, "endpoints": endpoint_id, "environments": environment}
    statement = _busy_days(next((name for name in names if names[name]), None), by_type=bool(type))
    values = {**names, "types": type or [""], "days": list(numbers.values())}
    rows: Sequence[Any] = connection.execute(statement, values).all()
    busy = {number for number, is_summed in rows if is_summed}
    unsummed = min([clock.day_number(clock.now()), *(number for number, is_summed in rows if not is_summed)])
    # A day earlier still, since transactions around midnight commit in any order.
    return [
        day
        for day in days
        if numbers[day] in busy or clock.day_number(clock.from_microseconds(day + DAY)) >= unsummed
    ]


@cache
def _busy_days(named: str | None, *, by_type: bool) -> CompoundSelect[Any]:
    """Each with whether it is summed. The last is the day of the oldest count that is not."""
    sums, their_customers = usage.c, select(endpoints.c.customer_id).where(among(endpoints.c.id, "endpoints"))
    theirs = {
        "customers": among(sums.customer_id, "customers"),
        "endpoints": among_selected(sums.customer_id, their_customers),
        "environments": among(sums.environment, "environments") & (sums.customer_id == ""),
        None: among_selected(sums.environment, select(environments.c.name)) & (sums.customer_id == ""),
    }
    grouped_by = ["customer"] * (named in ("customers", "endpoints")) + ["type"] * by_type
    summed = select(sums.period, true()).where(
        theirs[named],
        sums.interval == "day",
        sums.grouped_by == ",".join(grouped_by),
        sums.period == any_(bindparam("days", type_=ARRAY(Integer))),
        among(sums.type, "types"),
    )
    # In the same statement, so that no count moves to the sums in between.
    unsummed = select(usage_changes.c.day, false()).order_by(usage_changes.c.id).limit(1)
    return union_all(summed, select(unsummed.subquery()))


def of_customer(
    connection: Connection,
    customer_id: str | None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[int]:
    """Or of all customers."""
    return with_traffic(connection, between(connection, since, until), [customer_id] if customer_id else [])


class Step(NamedTuple):
    """A few days. A list's steps share out all time, so that each row counts in one, wherever it lies."""

    days: list[int]
    start: int | None
    end: int | None

    def has_event_of(self, table: Table) -> ColumnElement[bool]:
        if not (self.start or self.end):
            return true()
        key = func.abs(table.c.partition_key, type_=BigInteger)
        return rarely_false(self._holds(key, self.start, self.end))

    def has_time(self, moment: ColumnElement[datetime]) -> ColumnElement[bool]:
        return self._holds(moment, *(each and clock.from_microseconds(each) for each in self[1:]))

    def has_id(self, prefix: str, row_id: ColumnElement[str]) -> ColumnElement[bool]:
        start, end = (each and ids.floor(prefix, clock.from_microseconds(each)) for each in self[1:])
        return self._holds(row_id, start, end)

    @staticmethod
    def _holds(value: ColumnElement[Any], start: object, end: object) -> ColumnElement[bool]:
        return and_(value >= start if start else true(), value < end if end else true())


def in_steps(days: list[int], size: int = MOST_AT_ONCE) -> list[Step]:
    """`days` are oldest first. Without any, there is still a step for the default partition."""
    chunks = [days[first : first + size] for first in range(0, len(days) or 1, size)]
    edges = [None, *(chunk[0] for chunk in chunks[1:]), None]
    return list(map(Step, chunks, edges, edges[1:]))


def first_rows(
    days: list[int], start: int, most: int, read_day: Callable[[Step, int], Sequence[T]]
) -> tuple[list[T], int | None]:
    """The first `most` rows from the key `start` on, and the key to go on from if it has stopped sooner.

    It reads one day at a time. Given several, PostgreSQL would search each for its first match, every time.
    """
    rows: list[T] = []
    for step in in_steps([day for day in days if day + DAY > start], 1)[:MOST_AT_ONCE]:
        rows += read_day(step, most - len(rows))
        if len(rows) == most:
            break
    return rows, step.end


def read(
    connection: Connection, statement: Select[*tuple[Any, ...]], table: Table, days: list[int]
) -> list[Any]:
    """The results of all steps. Each sees its own rows of `table`, with the other rows of their events."""
    rows: list[Any] = []
    for step in in_steps(days):
        with pruning.within(connection, step.days):
            rows += connection.execute(statement.where(step.has_event_of(table)))
    return rows


def count(connection: Connection, counting: Select[Any], table: Table, days: list[int]) -> int:
    return sum(row[0] for row in read(connection, counting, table, days))
