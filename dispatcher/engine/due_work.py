"""Finds the endpoints that have deliveries due, without reading a backlog or a schedule.

These statements return ids, and join nothing. Planned while the endpoints were few, a join would compare each
id with every endpoint, which takes minutes once there are 50,000.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, bindparam, literal_column, select, text

from dispatcher.common import clock
from dispatcher.db import tables
from dispatcher.db.columns import Key, Timestamp
from dispatcher.db.statements import in_default_partition, sqlite_hint
from dispatcher.db.tables import deliveries, endpoints
from dispatcher.engine import schedule

# The deliveries that `latest` reads, and the endpoints in a page. A sweep runs every second, so its
# cost must not grow with a backlog. While workers keep up, fewer than LATEST deliveries are due.
LATEST = 500
PAGE = 1000
_FRESH_SECONDS = 5
# Until a delivery has been due for this long, it is most likely on its way.
_OVERDUE_SECONDS = 1

DUE_AT = literal_column(tables.DUE_AT, Timestamp())


def has_stopped(*statuses: str) -> ColumnElement[bool]:
    """For any status of an endpoint but `active`, in the form that the partial index can serve."""
    constants = [literal_column(f"'{each}'", Key) for each in statuses]
    hint = sqlite_hint(text(f"{endpoints.name}.{tables.IS_NOT_ACTIVE}"))
    return and_(endpoints.c.status.in_(constants), hint)


# An endpoint whose deliveries have yet to be skipped or cancelled.
IS_STRANDED = and_(has_stopped("disabled", "deleted"), schedule.EARLIEST_DUE.is_not(None))
# A polling endpoint with deliveries waiting. Those that were fetched and not acknowledged are not due, and
# yet the endpoint records no failure.
AWAITS_CONSUMER = and_(text(f"{endpoints.name}.{tables.IS_POLLED}"), schedule.EARLIEST_DUE.is_not(None))

# As a subquery, whose value the planner cannot see. Statistics from before a wave say that nothing is due,
# and it would then think nothing of sorting all that is.
_now = select(bindparam("now", type_=Timestamp())).scalar_subquery()
_is_first_try = and_(deliveries.c.trigger == "first", deliveries.c.deliver_at.is_(None))
_LATEST = (
    select(deliveries.c.endpoint_id, deliveries.c.next_attempt_at, _is_first_try)
    .where(_now >= DUE_AT, in_default_partition(deliveries))
    .order_by(DUE_AT.desc())
    .limit(LATEST)
)


def _hops() -> Select[Any]:
    """Goes through the index from one endpoint to the next, so a backlog's size costs nothing."""
    owner, due_at = deliveries.c["endpoint_id", "next_attempt_at"]
    first = (
        select(owner).where(due_at <= _now, in_default_partition(deliveries)).order_by(owner, due_at).limit(1)
    )
    start = first.where(owner > bindparam("after")).scalar_subquery()
    hops = select(start.label("id")).cte("hops", recursive=True)
    following = first.where(owner > hops.c.id).correlate(hops).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.id.is_not(None)))
    return select(hops.c.id).where(hops.c.id.is_not(None)).limit(PAGE)


_PAGE = _hops()


class Latest(NamedTuple):
    # No other delivery is due.
    is_all: bool
    endpoint_ids: frozenset[str] = frozenset()
    # Those of them with an event that has just been emitted.
    fresh: frozenset[str] = frozenset()
    # Those of them for which it saw no overdue delivery.
    on_time: frozenset[str] = frozenset()


def latest(connection: Connection) -> Latest:
    """The endpoints of the deliveries that came due last."""
    rows = connection.execute(_LATEST, {"now": clock.now()}).all()
    fresh_since, overdue_before = clock.after(-_FRESH_SECONDS), clock.after(-_OVERDUE_SECONDS)
    found = frozenset(each for each, _, _ in rows)
    fresh = frozenset(each for each, at, is_first_try in rows if is_first_try and at > fresh_since)
    return Latest(
        len(rows) < LATEST, found, fresh, found - {each for each, at, _ in rows if at < overdue_before}
    )


def page_after(connection: Connection, endpoint_id: str) -> list[str]:
    """Those with an overdue delivery, by id. It passes over the others inside the index."""
    return list(connection.scalars(_PAGE, {"after": endpoint_id, "now": clock.after(-_OVERDUE_SECONDS)}))


def pages(connection: Connection) -> Iterator[list[str]]:
    """All the endpoints that have deliveries due."""
    found = latest(connection)
    yield (page := list(found.endpoint_ids) if found.is_all else page_after(connection, ""))
    while len(page) == PAGE:
        yield (page := page_after(connection, page[-1]))
