"""The log as Svix's API reads it: what was tried, by that API's statuses."""

from collections import Counter
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import ColumnElement, false, func, select

from dispatcher.common import clock, ids
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.db import tables
from dispatcher.db.partitions import days
from dispatcher.destinations.outcomes import TRANSFORMATION_CANCELLED
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries import attempts, deliveries
from dispatcher.operations.deliveries.deliveries import IS_TRIED
from dispatcher.operations.svix.shapes.queries import AttemptQuery, Period, Status
from dispatcher.views import Delivery, Page

_COUNTED_BY_DEFAULT = timedelta(days=28)
_delivery, _attempt = tables.deliveries.c, tables.attempts.c
# What a disabled endpoint skipped was never attempted.
_IS_ATTEMPTED = IS_TRIED | (_delivery.status != "skipped")
_OURS = {Status.SUCCESS: ["succeeded"], Status.FAIL: ["failed", "skipped"], Status.CANCELED: ["cancelled"]}


def status_of(ours: str, is_tried: bool) -> Status:
    if ours == "pending":
        return Status.SENDING if is_tried else Status.PENDING
    return {"succeeded": Status.SUCCESS, "cancelled": Status.CANCELED}.get(ours, Status.FAIL)


def list_deliveries(
    services: Services, actor: Actor, query: DeliveryQuery, types: list[str] | None, status: Status | None
) -> Page[Delivery]:
    conditions = [_IS_ATTEMPTED, *_of_types(types)]
    if status in (Status.PENDING, Status.SENDING):
        conditions.append(IS_TRIED if status is Status.SENDING else ~IS_TRIED)
    statuses = [] if status is None else _OURS.get(status, ["pending"])
    return deliveries.list_found(
        services, deliveries.search(actor, query, *conditions, statuses=statuses), query
    )


def list_attempts(
    services: Services, actor: Actor, query: DeliveryQuery, wanted: AttemptQuery
) -> Page[attempts.Logged]:
    conditions = _of_types(wanted.event_types)
    if wanted.status is not None:
        is_cancelled = _attempt.error_code == TRANSFORMATION_CANCELLED
        outcomes = {
            Status.SUCCESS: _attempt.error_code.is_(None)
            | (false() if wanted.expanded_statuses else is_cancelled),
            Status.FAIL: ~is_cancelled,
            Status.CANCELED: is_cancelled,
        }
        conditions.append(outcomes.get(wanted.status, false()))
    if wanted.status_code_class is not None:
        conditions.append(attempts.in_status_class(_attempt.status_code, wanted.status_code_class))
    if wanted.since:
        conditions += [
            _delivery.last_attempt_at >= wanted.since,
            _attempt.id >= ids.floor("att", wanted.since),
        ]
    if wanted.before:
        conditions.append(_attempt.id < ids.floor("att", wanted.before))
    search = deliveries.search(actor, replace(query, until=wanted.before), *conditions)
    return attempts.list_attempts(services, actor, search, query)


def count(services: Services, actor: Actor, endpoint_id: str, period: Period) -> Counter[Status]:
    since = period.since or max(period.until or clock.now(), clock.EPOCH) - _COUNTED_BY_DEFAULT
    query = DeliveryQuery(endpoint=endpoint_id, since=since, until=period.until)
    kind = _delivery.status, IS_TRIED.label("is_tried")
    theirs = select(*kind, func.count()).where(*deliveries.matching(actor, query, _IS_ATTEMPTED))
    counts: Counter[Status] = Counter()
    with services.database.read() as connection:
        some = days.of_customer(connection, actor.stored_customer(), since, period.until)
        for status, is_tried, number in days.read(
            connection, theirs.group_by(kind[0], "is_tried"), tables.deliveries, some
        ):
            counts[status_of(status, is_tried)] += number
    return counts


def _of_types(types: list[str] | None) -> list[ColumnElement[bool]]:
    return [_delivery.type.in_(types)] if types else []
