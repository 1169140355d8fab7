"""What needs attention, for pages that refresh themselves. Counts stop at a bound, so the cost is flat."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, ScalarSelect, select

from dispatcher.db import tables
from dispatcher.db.paging import COUNT_UP_TO
from dispatcher.db.statements import in_default_partition
from dispatcher.db.tables import deliveries
from dispatcher.engine import environments, pausing
from dispatcher.engine.access import Actor, not_erased, visible
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries.deliveries import has_status
from dispatcher.operations.reports import backlogs, health
from dispatcher.queues.redis_status import RedisStatus

MOST_LISTED = 20


class DeadLetters(Struct):
    cause: str
    latest_error: str | None
    latest_at: datetime
    count: int


class Overview(Struct, kw_only=True):
    redis_status: RedisStatus
    sending_paused_at: datetime | None
    waiting: int
    oldest_waiting: backlogs.Waiting | None
    unhealthy: dict[str, list[health.Checked]]
    # Customers whose endpoints may be unhealthy, but were too many to measure.
    unchecked: int
    # So many endpoints may be unhealthy that some are in neither.
    is_partial: bool
    dead_letters: list[DeadLetters]


class Load(Struct):
    waiting: int
    failed: int
    skipped: int


def of_installation(services: Services, actor: Actor) -> Overview:
    actor.require("audit")
    redis_status = services.queues.redis_status()
    found, is_partial = health.in_trouble(services, actor)
    unhealthy = {each: theirs for each, theirs in found.items() if theirs[0].health.state != "unchecked"}
    with services.database.read() as connection:
        theirs = environments.in_any(connection, deliveries, [actor.environment])
        return Overview(
            redis_status=redis_status,
            sending_paused_at=pausing.paused_at(connection),
            waiting=connection.execute(select(_count(has_status("pending"), theirs))).scalar_one(),
            oldest_waiting=backlogs.oldest_among_first(connection, theirs),
            unhealthy=unhealthy,
            unchecked=len(found) - len(unhealthy),
            is_partial=is_partial,
            dead_letters=sorted(_dead_letters(connection, theirs), key=lambda group: -group.count),
        )


def loads(services: Services, actor: Actor, endpoint_ids: list[str]) -> dict[str, Load]:
    """Each endpoint's unsuccessful deliveries, in one statement."""
    table = tables.endpoints
    counts = (
        _count(deliveries.c.endpoint_id == table.c.id, has_status(status))
        for status in ("pending", "failed", "skipped")
    )
    statement = select(table.c.id, *counts).where(visible(actor, table), table.c.id.in_(endpoint_ids))
    with services.database.read() as connection:
        return {row.id: Load(*row[1:]) for row in connection.execute(statement)}


def _dead_letters(connection: Connection, theirs: ColumnElement[bool]) -> Iterator[DeadLetters]:
    """Hops through the index from one cause to the next, so that a flood of one hides no other."""
    columns = deliveries.c
    failed = (columns.status == "failed") & in_default_partition(deliveries) & theirs
    latest = (
        select(columns.cause, columns.last_error, columns.finished_at)
        .where(failed, columns.cause.is_not(None), not_erased(deliveries))
        .order_by(columns.cause.desc(), columns.id.desc())
        .limit(1)
    )
    row = connection.execute(latest).first()
    while row:
        count = connection.execute(select(_count(failed, columns.cause == row.cause))).scalar_one()
        yield DeadLetters(row.cause, row.last_error, row.finished_at, count)
        row = connection.execute(latest.where(columns.cause < row.cause)).first()


def _count(*conditions: ColumnElement[bool]) -> ScalarSelect[int]:
    return backlogs.count(*conditions, up_to=COUNT_UP_TO)
