"""Figures for an endpoint and for the whole installation. None reads the successful part of the log."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, func, select

from dispatcher.common import clock
from dispatcher.contract.inputs import StatsQuery
from dispatcher.db.index_ranges import Range, Span
from dispatcher.db.partitions import pruning, reach
from dispatcher.db.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.db.tables import deliveries, endpoints, traffic
from dispatcher.engine import environments, pausing
from dispatcher.engine.access import Actor, find
from dispatcher.engine.services import Services
from dispatcher.engine.traffic import ALL_ENDPOINTS, minute_of
from dispatcher.operations.deliveries import expiry
from dispatcher.operations.deliveries.deliveries import has_status
from dispatcher.operations.reports import backlogs, health
from dispatcher.views import EndpointStats, Status, Traffic, TrafficPoint

# Minutes in a step, and steps in the period.
_PERIODS = {"hour": (1, 60), "day": (30, 48), "week": (180, 56)}
_LATEST_FOR_PERCENTILES = 200


def of_endpoint(services: Services, actor: Actor, endpoint_id: str, query: StatsQuery) -> EndpointStats:
    its = deliveries.c.endpoint_id == endpoint_id
    its_health = health.by_endpoint(services, actor, [endpoint_id] if endpoint_id.isprintable() else [])
    with services.database.read() as connection:
        find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
        backlog = backlogs.measure(connection, its, has_status("pending"))
        span = Span()
        if backlog.count >= _LATEST_FOR_PERCENTILES:
            # The newest have not been tried yet, so look around the front of the backlog.
            front = select(deliveries.c.id).where(its, has_status("pending")).order_by(deliveries.c.id)
            span = Span(until=connection.scalar(front.offset(21).limit(1)))
        latest = Range([deliveries.c.id], {deliveries.c.endpoint_id: [endpoint_id]})
        keys, span, *_ = reach.of(connection, latest, span, _LATEST_FOR_PERCENTILES)
        with pruning.within(connection, keys):
            measured = connection.execute(
                latest.next_keys(span, _LATEST_FOR_PERCENTILES, deliveries.c.last_duration_ms)
            )
        durations = sorted(row[-1] for row in measured if row[-1] is not None)
        expires = expiry.of_endpoint(connection, services.settings, endpoint_id) if backlog.count else None
        return EndpointStats(
            backlog_expires_at=expires.at if expires else None,
            health=its_health.get(endpoint_id),
            backlog=backlog,
            failed=backlogs.measure(connection, its, has_status("failed")).count,
            skipped=backlogs.measure(connection, its, has_status("skipped")).count,
            p50_duration_ms=durations[len(durations) // 2] if durations else None,
            p95_duration_ms=durations[len(durations) * 95 // 100] if durations else None,
            attempts=_traffic(connection, endpoint_id, query),
        )


def endpoint_traffic(services: Services, actor: Actor, endpoint_id: str, query: StatsQuery) -> Traffic:
    with services.database.read() as connection:
        find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
        return _traffic(connection, endpoint_id, query)


def all_traffic(services: Services, actor: Actor, query: StatsQuery) -> Traffic:
    actor.require("audit")
    with services.database.read() as connection:
        return _traffic(connection, actor.stored_id(ALL_ENDPOINTS), query)


def status(services: Services, actor: Actor, names: Collection[str] | None = None) -> Status:
    """Of the named environments together, or else of the actor's."""
    actor.require("audit")
    by_status = select(endpoints.c.status, func.count()).where(EXISTING_ENDPOINT).group_by(endpoints.c.status)
    redis_status = services.queues.redis_status()
    with services.database.read() as connection:
        names = [actor.environment] if names is None else names
        theirs = environments.in_any(connection, deliveries, names)
        counted = dict(
            connection.execute(by_status.where(environments.in_any(connection, endpoints, names))).all()
        )
        return Status(
            sending_paused_at=pausing.paused_at(connection),
            **redis_status._asdict(),
            endpoints={name: counted.get(name, 0) for name in ("active", "paused", "disabled")},
            backlog=backlogs.measure(connection, has_status("pending"), theirs),
            dead_letters=backlogs.measure(connection, has_status("failed"), theirs),
        )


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
