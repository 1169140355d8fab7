"""Figures for an endpoint and for the whole installation. None reads the successful part of the log."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, true

from dispatcher.base import clock, ids
from dispatcher.contract.inputs import StatsQuery
from dispatcher.core import sending
from dispatcher.core.access import Actor, find
from dispatcher.operations.deliveries import has_status
from dispatcher.operations.endpoints import EXISTING
from dispatcher.services import Services
from dispatcher.store.tables import deliveries, endpoints, traffic
from dispatcher.views import Backlog, EndpointStats, Status, Traffic, TrafficPoint

ALL_ENDPOINTS = ""
TRAFFIC_KEPT = timedelta(days=8)
# Minutes in a step, and steps in the period.
_PERIODS = {"hour": (1, 60), "day": (30, 48), "week": (180, 56)}
# Only the last hour is charted by the minute. Older rows are merged into ones of this many minutes.
MERGED_MINUTES = 30
_LATEST_FOR_PERCENTILES = 200


def minute_of(moment: datetime) -> int:
    return int(moment.timestamp()) // 60


def of_endpoint(services: Services, actor: Actor, endpoint_id: str, query: StatsQuery) -> EndpointStats:
    its = deliveries.c.endpoint_id == endpoint_id
    latest = select(deliveries.c.last_duration_ms).where(its).order_by(deliveries.c.id.desc())
    with services.database.read() as connection:
        find(connection, actor, endpoints, endpoint_id, EXISTING)
        backlog = _with_status(connection, "pending", its)
        if backlog.count >= _LATEST_FOR_PERCENTILES:
            # The newest have not been tried yet, so look around the front of the backlog.
            front = select(deliveries.c.id).where(its, has_status("pending")).order_by(deliveries.c.id)
            latest = latest.where(
                deliveries.c.id <= front.offset(20).limit(1).correlate(None).scalar_subquery()
            )
        measured = connection.scalars(latest.limit(_LATEST_FOR_PERCENTILES))
        durations = sorted(each for each in measured if each is not None)
        return EndpointStats(
            backlog=backlog,
            failed=_with_status(connection, "failed", its).count,
            skipped=_with_status(connection, "skipped", its).count,
            p50_duration_ms=durations[len(durations) // 2] if durations else None,
            p95_duration_ms=durations[len(durations) * 95 // 100] if durations else None,
            attempts=_traffic(connection, endpoint_id, query),
        )


def all_traffic(services: Services, actor: Actor, query: StatsQuery) -> Traffic:
    actor.require("audit")
    with services.database.read() as connection:
        return _traffic(connection, ALL_ENDPOINTS, query)


def status(services: Services, actor: Actor) -> Status:
    actor.require("audit")
    by_status = EXISTING.with_only_columns(endpoints.c.status, func.count()).group_by(endpoints.c.status)
    workers = services.queues.count_workers()
    with services.database.read() as connection:
        counted = {name: count for name, count in connection.execute(by_status)}  # noqa: C416
        return Status(
            sending_paused_at=sending.paused_at(connection),
            workers=workers,
            endpoints={name: counted.get(name, 0) for name in ("active", "paused", "disabled")},
            backlog=_with_status(connection, "pending", true()),
            dead_letters=_with_status(connection, "failed", true()),
        )


def _with_status(connection: Connection, status: str, which: ColumnElement[bool]) -> Backlog:
    counting = select(func.count(), func.min(deliveries.c.id)).where(which, has_status(status))
    count, oldest = connection.execute(counting).one()
    return Backlog(count=count, oldest_created_at=ids.created_at(oldest) if oldest else None)


def _traffic(connection: Connection, endpoint_id: str, query: StatsQuery) -> Traffic:
    minutes, steps = _PERIODS[query.period]
    first = minute_of(clock.now()) // minutes - steps + 1
    step = (traffic.c.minute // minutes).label("step")
    sums = (
        select(step, *(func.sum(column) for column in traffic.c["succeeded", "failed", "duration_ms"]))
        .where(traffic.c.endpoint_id == endpoint_id, traffic.c.minute >= first * minutes)
        .group_by("step")
    )
    found = {row[0]: tuple(map(int, row[1:])) for row in connection.execute(sums)}
    totals = [found.get(first + index, (0, 0, 0)) for index in range(steps)]
    points = [
        TrafficPoint(start=clock.EPOCH + timedelta(minutes=(first + index) * minutes), **_summary(*each))
        for index, each in enumerate(totals)
    ]
    return Traffic(step=minutes * 60, points=points, **_summary(*map(sum, zip(*totals, strict=True))))


def _summary(succeeded: int, failed: int, duration_ms: int) -> dict[str, Any]:
    mean = round(duration_ms / (succeeded + failed)) if succeeded + failed else None
    return {"succeeded": succeeded, "failed": failed, "mean_duration_ms": mean}
