"""Finds a filtered list's rows in bounded steps, whatever the filters and however long the list.

A window is the next few entries of one index. One statement reads it and tests the filters on its rows.
So a new filter needs a condition, but no index of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    Subquery,
    func,
    literal_column,
    select,
    true,
)

from dispatcher.db.database import Database
from dispatcher.db.index_ranges import Position, Range, Span, directed, is_after
from dispatcher.db.partitions import days, locating, pruning, reach
from dispatcher.db.partitions.reach import Reach
from dispatcher.db.records import Record
from dispatcher.db.statements import among_selected, unindexed
from dispatcher.db.tables import deliveries

R = TypeVar("R", bound=Record)

# The most index entries that one statement reads, so that a rare filter never holds a connection for long.
LARGEST = 5000
# The windows after the first, which is as long as the page. With the dearest filter they take a second.
# A page that is still not full after them is returned short, with a cursor that searches on.
SIZES = (100, 1000, *[LARGEST] * 10)


@dataclass(frozen=True)
class Search:
    """The rows that meet `conditions`, by `order`, which is unique.

    Each of `ranges` holds all of them, so a range changes only the cost. The likeliest to be short is first.
    `own` is such a range too. It holds no row of another customer, whose id a cursor must not show.
    """

    conditions: Sequence[ColumnElement[bool]]
    order: Sequence[Column[Any]]
    own: Range
    ranges: Sequence[Range] = ()
    # As values of the order's first column. The conditions include them.
    since: Any = None
    until: Any = None
    # The order begins with ids that tell when a row was made.
    has_timed_ids: bool = False
    # No condition reads another row of the log, so a count needs no partition for those.
    is_self_contained: bool = False


class Found(NamedTuple, Generic[R]):
    rows: list[tuple[Position, R]]
    # How far it has looked, if it has neither found enough nor reached the end.
    stopped_at: Position | None = None


def find(
    database: Database,
    search: Search,
    record: type[R],
    most: int,
    after: Position | None = None,
    *,
    is_descending: bool = True,
) -> Found[R]:
    """The first `most` after a position."""
    rows: list[tuple[Position, R]] = []
    width, (statement, outer) = len(search.order), _labelled(record, *search.order)

    def read(connection: Connection, window: _Window) -> tuple[int, Sequence[Any]]:
        # The join keeps the edge when nothing matches.
        page = window.edge.outerjoin(
            window.matches(statement, most if window.is_partial else most - len(rows)).subquery("page"),
            true(),
        )
        found = connection.execute(select(*outer, window.edge).select_from(page)).all()
        matches = ((row[:width], record(*row[width : len(outer)])) for row in found if row[0] is not None)
        rows[:] = sorted([*rows, *matches], key=lambda each: each[0], reverse=is_descending)[:most]
        return len(rows), found[0][len(outer) :]

    return Found(rows, _walk(database, search, Span(after, is_descending), most, read))


def count(database: Database, search: Search, record: type[Record], most: int) -> tuple[int, bool]:
    """Up to `most`, and whether it stopped looking before then."""
    total, statement = 0, record.select().with_only_columns(search.order[-1])

    def read(connection: Connection, window: _Window) -> tuple[int, Sequence[Any]]:
        nonlocal total
        counting = select(func.count()).select_from(window.any_matches(statement, most - total).subquery())
        number, *edge = connection.execute(select(counting.scalar_subquery(), window.edge)).one()
        total += number
        return total, edge

    is_partial = (
        _walk(database, search, Span(), most, read, reads_others=not search.is_self_contained) is not None
    )
    return total, is_partial


class _Window:
    """Its matches and its edge are read by one statement.

    Between two, a row could come or go, and the next window would then skip another.
    """

    def __init__(self, search: Search, chosen: Range, span: Span, size: int, step: days.Step) -> None:
        # Other windows have other days of the same range, in no order.
        self.is_partial = bool(step.start or step.end)
        self._step, self._conditions = step, [*search.conditions, step.has_event_of(search.order[0].table)]
        self._conditions += [is_after(search.order, span)] if span.after else []
        self._search, self._range, self._span, self._size = search, chosen, span, size
        self._keys = chosen.next_keys(span, size).cte("next_keys")
        # One row: how many entries it has, and the keys of the last.
        self.edge = _edge(list(self._keys.c), span)

    def any_matches(self, statement: Select[Any], most: int) -> Select[Any]:
        """For a count. Over several days, each delivery is looked up in its own partition and not in all."""
        if (
            len(self._step.days) < 3
            or self._range.keys[0] is not deliveries.c.id
            or not self._range.is_ordered
        ):
            return self.matches(statement, most)
        joined = statement.join(self._keys, locating.is_delivery(self._keys.c.id))
        return joined.where(*self._range.partition_hints, unindexed(*self._conditions)).limit(most)

    def matches(self, statement: Select[Any], most: int) -> Select[Any]:
        """The first `most`, in any order."""
        chosen, order, span = self._range, self._search.order, self._span
        ids = select(list(self._keys.c)[-1])
        if not chosen.is_ordered:
            entries = select(func.count()).select_from(self._keys).correlate(None).scalar_subquery()
            ids = ids.where(entries < self._size)
        row_id = order[len(chosen.keys) - 1] if chosen.through is None else chosen.through
        statement = statement.where(
            among_selected(row_id, ids), *chosen.partition_hints, unindexed(*self._conditions)
        )
        if chosen.is_ordered and len(chosen.keys) == len(order) and self._size <= most:
            return statement
        if chosen.through is not None and chosen.through is not order[-1]:
            # The concatenation keeps the planner from walking the ids in search of these few.
            return statement.order_by(*directed([order[0] + "", *order[1:]], span)).limit(most)
        return statement.order_by(*directed(order, span)).limit(most)


def _walk(
    database: Database,
    search: Search,
    span: Span,
    most: int,
    read: Callable[[Connection, _Window], tuple[int, Sequence[Any]]],
    *,
    reads_others: bool = True,
) -> Position | None:
    """Returns where it stopped, if it ran out of windows. It gives its connection back after each.

    `read` returns the number of matches so far, and the window's edge.
    """
    span = span._replace(since=search.since, until=search.until)
    every = list(dict.fromkeys([*search.ranges, search.own]))
    ranges = [each for each in every if not (each.is_ordered and any(it.is_within(each) for it in every))]
    for number, size in enumerate((most, *SIZES)):
        tried = {0: ranges[:1], len(SIZES): [search.own]}.get(number, ranges)
        # The first is not shared out, so that a page of several types is still one window.
        sizes = {each: most if number == 0 and each.is_ordered else _share(each, size) for each in tried}
        ranges = [each for each in ranges if each.is_ordered or each not in tried]
        with database.read() as connection:
            if not (furthest := _furthest(connection, sizes, span, reads_others)):
                continue
            (chosen, reached), found, entries = furthest, 0, 0
            some = days.of_keys(reached.keys)
            # An unordered range is read whole, however many days its events are spread over.
            steps = [days.Step(some, None, None)] if chosen.is_ordered else days.in_steps(some)
            for step in steps if reached.has_entries else ():
                window = _Window(search, chosen, reached.span, sizes[chosen], step)
                with pruning.within(connection, step.days):
                    found, (entries, *last) = read(connection, window)
        is_full = entries == sizes[chosen]
        if found >= most or not (is_full or reached.following):
            return None
        if chosen.is_ordered:
            span = span._replace(after=tuple(last) if is_full else reached.following)
    return span.after


def _share(chosen: Range, size: int) -> int:
    """How many entries of a range make a window of this size."""
    return max(size // chosen.parts, 1) if chosen.is_ordered else LARGEST


def _furthest(
    connection: Connection, sizes: Mapping[Range, int], span: Span, reads_others: bool
) -> tuple[Range, Reach] | None:
    """The range whose window covers most of the list. No filter is tested for that."""
    first, *others = sizes
    is_spread = reach.is_needed(connection, first) and (reads_others or not first.is_in_default_partition)
    if not (others or is_spread):
        return first, Reach([], span)
    found = []
    for each, size in sizes.items():
        reached = (reach.of if each.is_ordered else reach.of_unordered)(connection, each, span, size)
        if reached and not (reached.following and reached.has_entries):
            return each, reached
        if reached:
            found.append((each, reached))
    return (min if span.is_descending else max)(found, key=lambda each: each[1].following or (), default=None)


def _edge(keys: Sequence[ColumnElement[Any]], span: Span) -> Subquery:
    last = [_last(keys[0], span)]
    if keys[1:]:
        tied = keys[0] == select(last[0]).correlate(None).scalar_subquery()
        last.append(select(_last(keys[1], span)).where(tied).correlate(None).scalar_subquery())
    return select(func.count(), *last).subquery()


def _last(key: ColumnElement[Any], span: Span) -> ColumnElement[Any]:
    return func.min(key) if span.is_descending else func.max(key)


@cache
def _labelled(record: type[Record], *order: Column[Any]) -> tuple[Select[Any], list[ColumnElement[Any]]]:
    """A statement for the order and the record, and its columns as those of a subquery named `page`.

    SQLAlchemy would take a millisecond to derive those for each page.
    """
    columns = [each.label(f"c{number}") for number, each in enumerate([*order, *record.columns()])]
    outer: list[ColumnElement[Any]] = [literal_column(f"page.{each.name}", each.type) for each in columns]
    return record.select().with_only_columns(*columns), outer
