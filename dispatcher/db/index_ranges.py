"""Reads the next few keys from one range of an index, in a form that leaves a planner no other choice.

PostgreSQL plans by statistics, which know nothing of a new customer, nor that one's rows are all old. Given
`customer_id = …  ORDER BY id`, it may walk everyone's rows, or sort all of the customer's. So the values are
hidden from it, and the comparison and the order name all of the index's columns.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import product
from math import prod
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Select, literal, select, text, tuple_, union_all

from dispatcher.db.columns import Timestamp
from dispatcher.db.statements import LAST_CHARACTER, among, in_default_partition, opaque

# Each value of a filter is a subquery of its own. With more, the range is read in no order.
_MOST_MERGED = 16
_ALL_TIMES = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)

# A row's values of a list's order, or only the first of them.
Position = tuple[Any, ...]


class Span(NamedTuple):
    """What is left to read of a list. `since` and `until` bound the first column of its order."""

    after: Position | None = None
    is_descending: bool = True
    since: Any = None
    until: Any = None


@dataclass(frozen=True, eq=False)
class Range:
    """The entries of an index on the columns of `equal` and then `keys`, which have one of those values."""

    # They hold the values of the list's order, and the last is the id of a listed row.
    keys: Sequence[Column[Any]]
    equal: Mapping[Column[Any], Sequence[str]] = field(default_factory=dict)
    # The condition of a partial index.
    where: str | None = None
    # A condition on no row. If it is false, the range is empty.
    only_if: Sequence[ColumnElement[bool]] = ()
    # The column of the listed rows that the only key refers to, if that is not their id.
    through: Column[Any] | None = None
    # No time partition has such an index, or a row that would be in it.
    is_in_default_partition: bool = False

    @property
    def parts(self) -> int:
        return prod(len(set(values)) for values in self.equal.values())

    @property
    def is_ordered(self) -> bool:
        """If not, it is of use only when all of it can be read at once."""
        return self.through is None and 0 < self.parts <= _MOST_MERGED

    def is_within(self, other: "Range") -> bool:
        return self.is_ordered and other.equal.keys() < self.equal.keys()

    def next_keys(self, span: Span, most: int, *others: ColumnElement[Any]) -> Select[Any]:
        """With `others` of their rows' columns. It reads at most `most` entries for each of its parts."""
        if not self.is_ordered:
            wanted = (among(column, values) for column, values in self.equal.items())
            statement = select(*self.keys, *others).where(*wanted, *self._partial, *self.only_if)
            return statement.order_by(*self.equal).limit(opaque(literal(most)))
        combinations = product(*map(dict.fromkeys, self.equal.values()))
        parts = [self._part(values, span, most, others) for values in combinations]
        if len(parts) == 1:
            return parts[0]
        merged = union_all(*(select(each.subquery()) for each in parts)).subquery()
        return select(merged).order_by(*directed(list(merged.c)[: len(self.keys)], span)).limit(most)

    @property
    def partition_hints(self) -> list[ColumnElement[bool]]:
        return [in_default_partition(self.keys[0].table)] if self.is_in_default_partition else []

    @property
    def _partial(self) -> list[Any]:
        return [text(self.where), *self.partition_hints] if self.where else []

    def _part(
        self, values: Sequence[str], span: Span, most: int, others: Sequence[ColumnElement[Any]]
    ) -> Select[Any]:
        columns = [*self.equal, *self.keys]
        lowest, highest = _ALL_TIMES if isinstance(self.keys[0].type, Timestamp) else ("", LAST_CHARACTER)
        since, until = span.since or lowest, span.until or highest
        start, compare = ((until,), operator.lt) if span.is_descending else ((since,), operator.ge)
        if span.after and compare(span.after[0], start[0]):
            start = span.after[: len(self.keys)]
            if start == span.after:
                compare = operator.lt if span.is_descending else operator.gt
            else:  # Among one delivery's attempts, of which more may follow.
                compare = operator.le if span.is_descending else operator.ge
        given = [opaque(literal(value, c.type)) for value, c in zip((*values, *start), columns, strict=False)]
        entries = select(*columns, *others).where(
            compare(tuple_(*columns[: len(given)]), tuple_(*given)), *self._partial
        )
        if values:
            entries = entries.where(columns[0] >= given[0] if span.is_descending else columns[0] <= given[0])
        if len(values) > 1:
            # The planner derives this for an index on the first column alone, which would then seem narrower.
            entries = entries.where(columns[0] <= given[0] if span.is_descending else columns[0] >= given[0])
        # PostgreSQL may expect fewer entries than the limit, and then sorting all of them seems to be free.
        limit = opaque(literal(most)) if values or self.where else most
        read = entries.order_by(*directed(columns, span)).limit(limit).subquery()
        # Tested outside the limit, since PostgreSQL ends a scan early only by the index's first column.
        keys = list(read.c)[len(values) :]
        wanted = select(*keys).where(
            *(column == value for column, value in zip(read.c, given[: len(values)], strict=False)),
            keys[0] >= since if span.is_descending else keys[0] < until,
            *self.only_if,
        )
        # Told that each part is in order, PostgreSQL reads only as much of it as a merge takes.
        return wanted.order_by(*directed(list(read.c)[: len(columns)], span)) if self.parts > 1 else wanted


def directed(columns: Sequence[ColumnElement[Any]], span: Span) -> list[ColumnElement[Any]]:
    return [column.desc() if span.is_descending else column for column in columns]


def is_after(order: Sequence[Column[Any]], span: Span) -> ColumnElement[bool]:
    given = [literal(value, column.type) for value, column in zip(span.after or (), order, strict=False)]
    key, at = tuple_(*order[: len(given)]), tuple_(*given)
    return key < at if span.is_descending else key > at
