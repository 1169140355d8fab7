"""Finds how far the next entries of an index range reach, and the few days whose partitions hold them."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, literal, literal_column, select

from dispatcher.common import clock, ids
from dispatcher.db.index_ranges import Position, Range, Span
from dispatcher.db.partitions import days, layout, locating, pruning
from dispatcher.db.partitions.layout import DAY
from dispatcher.db.tables import LOG, deliveries, events, recovered

_COUNTED_IN_USAGE = ("customer_id", "endpoint_id", "type", "environment")
# More entries than any page has.
_LARGE = 500
_MICROSECOND = timedelta(microseconds=1)


class Reach(NamedTuple):
    """The days of `keys` hold all the range's entries in `span`, and the other rows of their events.

    The span is cut short there, so that no entry from further on is read while some are out of sight.
    """

    keys: list[int]
    span: Span
    # Where to go on after the span. None if the range ends within it.
    following: Position | None = None
    has_entries: bool = True


class _Group(NamedTuple):
    """Entries whose partition keys have one day and sign, with the lowest and highest of their first keys."""

    day: int
    entries: int
    lowest: Any
    highest: Any


def is_needed(connection: Connection, entries: Range) -> bool:
    return layout.is_partitioned(connection) and entries.keys[0].table in (*LOG, recovered)


def of(connection: Connection, entries: Range, span: Span, size: int) -> Reach:
    """For an ordered range's next `size` entries, or fewer if those are spread over too many days."""
    is_members = entries.keys[0].table is recovered and layout.is_partitioned(connection)
    groups, edge = (_members if is_members else _widening)(connection, entries, span, size)
    is_descending = span.is_descending
    groups.sort(key=lambda each: each.highest if is_descending else each.lowest, reverse=is_descending)
    first_days = list(dict.fromkeys(abs(each.day) for each in groups))[: days.MOST_AT_ONCE]
    if further := next((each for each in groups if abs(each.day) not in first_days), None):
        edge = _just_after(further.highest) if is_descending else _just_before(further.lowest)
    # A row may be added before the entries are read again.
    keys = [day * DAY for day in first_days] + ([] if span.after else [clock.to_microseconds(clock.now())])
    if edge is None:
        return Reach(keys, span)
    following: Position
    # After a time comes an id, for which these two are the lowest and the highest.
    if is_descending:
        span, following = span._replace(since=edge), (edge, "!")
    else:
        span, following = (
            span._replace(until=edge),
            (edge - _MICROSECOND, "~") if entries.keys[1:] else (edge,),
        )
    return Reach(keys, span, following[: len(entries.keys)], has_entries=bool(groups))


def of_unordered(connection: Connection, entries: Range, span: Span, size: int) -> Reach | None:
    """For all of its entries. None if it has `size` or more."""
    if events.c.id in entries.equal and layout.is_partitioned(connection):
        return Reach(list(locating.keys_of(connection, events, entries.equal[events.c.id]).values()), span)
    statement, counts = _grouping(connection, entries, span, size), dict[int, int]()
    for step in days.in_steps(_with_traffic(connection, entries, _days(connection, entries))):
        counts |= {each.day: each.entries for each in _read(connection, statement, step.days)}
        if sum(counts.values()) >= size:
            return None
    return Reach([day * DAY for day in counts], span)


def _widening(connection: Connection, entries: Range, span: Span, size: int) -> tuple[list[_Group], Any]:
    """The next entries, and the edge at which they end, unless the range does.

    A row in a time partition was made on the day of its key. So the entries from some days' partitions are
    complete up to the edge of those days, and beyond it there are only those of the default partition.
    """
    since, until, is_descending = span.since, span.until, span.is_descending
    if span.after:
        since, until = (since, span.after[0]) if is_descending else (span.after[0], until)
    every = _days(connection, entries, _time_of(since), _time_of(until))[:: -1 if is_descending else 1]
    statement = _grouping(connection, entries, span, size)

    def read(some: list[int]) -> tuple[list[_Group], Any, bool]:
        """Also says whether no further day can change the result."""
        groups = _read(connection, statement, some)
        end = _end_of(groups, span, size)
        if some == every:
            return groups, end, True
        edge = _value_at(entries, some[-1] if is_descending else some[-1] + DAY)
        if end is not None and (end >= edge if is_descending else end <= edge):
            return groups, end, True
        return (
            [each for each in groups if (each.highest >= edge if is_descending else each.lowest < edge)],
            edge,
            False,
        )

    # A busy list needs only its first few days, and a quiet one only those on which it had events.
    first = every[: 2 if size < _LARGE else days.MOST_AT_ONCE // 2]
    groups, end, is_final = read(first)
    if not is_final:
        every = first + _with_traffic(connection, entries, every[len(first) :])
        groups, end, _ = read(every[: days.MOST_AT_ONCE])
    return groups, end


def _members(connection: Connection, entries: Range, span: Span, size: int) -> tuple[list[_Group], Any]:
    """The same for a recovery's deliveries, whose ids tell their days."""
    found = sorted(connection.scalars(entries.next_keys(span, size)), reverse=span.is_descending)
    made_on = {each: (ids.microsecond_in(each) or 0) // DAY for each in found}
    first_days = list(dict.fromkeys(made_on.values()))[: days.MOST_AT_ONCE]
    taken = [each for each in found if made_on[each] in first_days]
    keys = locating.keys_of(connection, deliveries, taken)
    groups = [_Group(abs(keys.get(each, 0)) // DAY, 1, each, each) for each in taken]
    return groups, _end_of(groups, span, size if taken == found else len(taken))


def _end_of(groups: list[_Group], span: Span, size: int) -> Any:
    """As a span's `since` or `until`. None if they have fewer entries than that."""
    if sum(each.entries for each in groups) < size:
        return None
    if span.is_descending:
        return min(each.lowest for each in groups)
    return _just_after(max(each.highest for each in groups))


def _grouping(connection: Connection, entries: Range, span: Span, size: int) -> Select[Any, int, Any, Any]:
    columns = entries.keys[0].table.c
    key = columns.partition_key if is_needed(connection, entries) else literal(0).label("partition_key")
    first, *_, its_key = entries.next_keys(span, size, key).subquery().c
    day = its_key.op("/")(literal_column(str(DAY)))
    return select(day, func.count(), func.min(first), func.max(first)).group_by(day)


def _read(connection: Connection, grouping: Select[Any, int, Any, Any], some: list[int]) -> list[_Group]:
    with pruning.within(connection, some):
        return [_Group(*row) for row in connection.execute(grouping)]


def _days(connection: Connection, entries: Range, *period: datetime | None) -> list[int]:
    is_spread = is_needed(connection, entries) and not entries.is_in_default_partition
    return days.between(connection, *period) if is_spread else []


def _with_traffic(connection: Connection, entries: Range, some: list[int]) -> list[int]:
    named = {each.name: values for each, values in entries.equal.items() if each.name in _COUNTED_IN_USAGE}
    return days.with_traffic(connection, some, **named)


def _time_of(value: Any) -> datetime | None:
    """None for a cursor's id that is not ours, which then narrows nothing."""
    if isinstance(value, str):
        return clock.from_microseconds(found) if (found := ids.microsecond_in(value)) else None
    return value if isinstance(value, datetime) else None


def _value_at(entries: Range, key: int) -> Any:
    moment = clock.from_microseconds(key)
    return ids.floor("dlv", moment) if entries.keys[0].table is deliveries else moment


def _just_after(value: Any) -> Any:
    return value + (_MICROSECOND if isinstance(value, datetime) else "!")


def _just_before(value: Any) -> Any:
    """As an `until`, which leaves itself out. No id equals the result, so a list can go on after it."""
    return value if isinstance(value, datetime) else f"{value[:-1]}{chr(ord(value[-1]) - 1)}~"
