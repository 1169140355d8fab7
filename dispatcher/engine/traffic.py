"""Attempts by the minute, for charts: counting them, and thinning them out as they age."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta

from sqlalchemy import Connection, select, tuple_

from dispatcher.common import clock
from dispatcher.contract.environments import stored_id
from dispatcher.db.statements import add_many
from dispatcher.db.tables import traffic
from dispatcher.engine.services import Services

ALL_ENDPOINTS = ""
# The longest chart shows 7 days.
_KEPT = timedelta(days=8)
# Only the last hour is charted by the minute. Older rows are merged into ones of this many minutes.
MERGED_MINUTES = 30
_ROWS_AT_ONCE = 2000


def minute_of(moment: datetime) -> int:
    return int(moment.timestamp()) // 60


def count(
    services: Services,
    environment: str,
    endpoint_id: str,
    moment: datetime,
    succeeded: bool,
    duration_ms: int,
) -> None:
    amounts = {"succeeded" if succeeded else "failed": 1, "duration_ms": duration_ms}
    for each in (endpoint_id, stored_id(environment, ALL_ENDPOINTS)):
        services.traffic.add((each, minute_of(moment)), **amounts)


def thin_out(services: Services) -> None:
    services.database.in_chunks(_remove_old)
    services.database.in_chunks(_merge)


def _remove_old(connection: Connection) -> bool:
    key = traffic.primary_key.columns
    old = select(*key).where(traffic.c.minute < minute_of(clock.now() - _KEPT))
    removing = traffic.delete().where(tuple_(*key).in_(old.limit(_ROWS_AT_ONCE).correlate(None)))
    return connection.execute(removing).rowcount == _ROWS_AT_ONCE


def _merge(connection: Connection) -> bool:
    """A week's chart then reads a few hundred rows, not 10,000. Minutes that it misses still add up."""
    off_the_chart = minute_of(clock.now()) - 65
    key = traffic.primary_key.columns
    minutes = [each for each in range(off_the_chart - 120, off_the_chart) if each % MERGED_MINUTES]
    old = select(*key).where(traffic.c.minute.in_(minutes)).limit(_ROWS_AT_ONCE).correlate(None)
    rows = connection.execute(traffic.delete().where(tuple_(*key).in_(old)).returning(traffic)).all()
    merged: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for row in rows:
        amounts = {name: getattr(row, name) for name in ("succeeded", "failed", "duration_ms")}
        merged[row.endpoint_id, row.minute - row.minute % MERGED_MINUTES].update(amounts)
    if merged:
        sums = [{"endpoint_id": each, "minute": at, **merged[each, at]} for each, at in sorted(merged)]
        add_many(connection, traffic, sums)
    return len(rows) == _ROWS_AT_ONCE
