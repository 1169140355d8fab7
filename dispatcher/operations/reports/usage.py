"""Reports of usage. engine/usage.py keeps the counts, and says how days are numbered."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, Table, cast, func, select, union_all

from dispatcher.common.errors import Invalid
from dispatcher.common.pacing import paced
from dispatcher.contract.environments import LIVE, SEPARATOR, public_id
from dispatcher.contract.usage import ROWS_A_PAGE, UsageReport
from dispatcher.db.statements import starts_with
from dispatcher.db.tables import USAGE_COUNTS, usage, usage_changes
from dispatcher.engine.access import Actor, not_erased
from dispatcher.engine.services import Services
from dispatcher.engine.usage import day_number
from dispatcher.views import Page, Usage

COUNTS = (*USAGE_COUNTS, "failed")
_COLUMNS = {"customer": "customer_id", "type": "type"}
# Added to a period's number, it gives one that is past all of its days, and past none of the next period's.
_LENGTHS = {"day": 1, "month": 100}


def list_usage(
    services: Services, actor: Actor, report: UsageReport, cursor: str | None = None, limit: int = ROWS_A_PAGE
) -> Page[Usage]:
    """Oldest first. A page holds whole periods, and ends with the one in which it reaches `limit` rows."""
    source = _Source(actor, report.customer, report.groups)
    since, until = map(day_number, report.days)
    if cursor:
        if not re.fullmatch(r"[0-9]{8}", cursor):
            raise Invalid("does not belong to this list. Start again without it.", field="cursor")
        since = max(since, int(cursor))
    with services.database.read() as connection:
        end = source.end_of_page(connection, report.interval, since, until, limit)
        counts = source.counts(report.interval, since, end)
        keys = counts.c[("period", *source.columns)]
        rows = connection.execute(select(*keys, *_totals(counts)).group_by(*keys).order_by(*keys)).all()
    return Page(_views(rows, report.groups), str(end) if end < until else None)


def top(services: Services, actor: Actor, report: UsageReport, group: str, most: int) -> list[Usage]:
    """The customers or the types with the most events in the report's whole time, as one period."""
    source = _Source(actor, report.customer, [group])
    since, until = map(day_number, report.days)
    counts = source.counts("month", since, until)
    name, totals = counts.c[_COLUMNS[group]], _totals(counts)
    ranked = select(name, *totals).group_by(name).order_by(*(each.desc() for each in totals), name)
    with services.database.read() as connection:
        return _views([(since, *row) for row in connection.execute(ranked.limit(most))], [group])


class _Source:
    """The sums, and the changes that are not summed yet, which the actor may see."""

    def __init__(self, actor: Actor, customer: str | None, groups: Sequence[str]) -> None:
        actor.require("account")
        if customer is not None:
            actor.require_customer(customer)
        self.columns = [_COLUMNS[each] for each in groups]
        owner = usage_changes.c.customer_id
        if stored := actor.stored_customer(customer):  # Which names its environment.
            in_sums, in_changes = usage.c.customer_id == stored, owner == stored
            groups = sorted({"customer", *groups})
        else:
            in_sums = usage.c.environment == actor.environment
            is_live = actor.environment == LIVE
            in_changes = ~owner.contains(SEPARATOR) if is_live else starts_with(owner, actor.stored_id(""))
        self._in_sums = in_sums & (usage.c.grouped_by == ",".join(groups))
        self._in_changes = in_changes & not_erased(usage_changes)

    def counts(self, interval: str, since: int, until: int) -> Any:
        """A subquery. In one statement, a change that is being summed is seen exactly once."""
        spans = [("day", since, until)]
        if interval == "month":  # A month that is cut by a bound comes from its days.
            first, end = _month(since) + 100 * (since > _month(since)), _month(until)
            spans = [
                ("day", since, min(first, until)),
                ("month", first, end),
                ("day", max(first, end), until),
            ]
        parts = [self._sums(interval, *span) for span in spans if span[1] < span[2]]
        return union_all(*parts, self._changes(interval, since, until)).subquery()

    def end_of_page(self, connection: Connection, interval: str, since: int, until: int, limit: int) -> int:
        sums = select(usage.c.period).where(
            self._in_sums,
            usage.c.interval == interval,
            usage.c.period >= (_month(since) if interval == "month" else since),
            usage.c.period < until,
        )
        # Right after an upgrade, the whole log is among the changes.
        changed = self._changes(interval, since, until).subquery()
        changes = select(changed.c.period).group_by(*changed.c[("period", *self.columns)])
        lasts = (each.order_by("period").offset(limit - 1).limit(1) for each in (sums, changes))
        found = connection.execute(select(*(each.scalar_subquery() for each in lasts))).one()
        return min([until, *(period + _LENGTHS[interval] for period in found if period)])

    def _sums(self, interval: str, summed_by: str, since: int, until: int) -> Select[Any]:
        rows = self._rows(usage, usage.c.period, interval, since, until)
        return rows.where(self._in_sums, usage.c.interval == summed_by)

    def _changes(self, interval: str, since: int, until: int) -> Select[Any]:
        return self._rows(usage_changes, usage_changes.c.day, interval, since, until).where(self._in_changes)

    def _rows(self, table: Table, day: Any, interval: str, since: int, until: int) -> Select[Any]:
        period = (_month(day) if interval == "month" else day).label("period")
        return select(period, *table.c[(*self.columns, *USAGE_COUNTS)]).where(day >= since, day < until)


def _month(day: Any) -> Any:
    """Its first day. It takes a number or a column."""
    return day // 100 * 100 + 1


def _totals(counts: Any) -> list[ColumnElement[int]]:
    # PostgreSQL's sum is a decimal, which is slow to read.
    return [cast(func.sum(counts.c[name]), BigInteger) for name in USAGE_COUNTS]


@lru_cache(1024)
def _date(day: int) -> date:
    return date(day // 10000, day // 100 % 100, day % 100)


def _views(rows: Sequence[Sequence[Any]], groups: Sequence[str]) -> list[Usage]:
    by_customer, by_type = "customer" in groups, "type" in groups
    return [
        Usage(
            period=_date(period),
            customer=public_id(names[0]) if by_customer else None,
            type=names[-1] if by_type else None,
            events=events,
            bytes=size,
            deliveries=deliveries,
            attempts=attempts,
            succeeded=succeeded,
            failed=attempts - succeeded,
        )
        for period, *names, events, size, deliveries, attempts, succeeded in paced(rows)
        if events or deliveries or attempts  # An erasure leaves sums of zero behind.
    ]
