"""Bulk resends. Each is a row that workers advance a chunk at a time, so it survives a restart."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, false, func, or_, select, true, tuple_

from dispatcher.base import clock, ids
from dispatcher.base.errors import Conflict, Invalid
from dispatcher.base.pacing import paced
from dispatcher.contract.inputs import NewRecovery
from dispatcher.core import audit, interests, lifecycle, routing, schedule
from dispatcher.core.access import Actor, find, not_erased, visible
from dispatcher.operations.deliveries import has_status
from dispatcher.operations.events import view_event
from dispatcher.rules.filters import Payload
from dispatcher.services import Services
from dispatcher.store.records import Record
from dispatcher.store.rows import EXISTING_ENDPOINT, DeliveryAtEndpoint, EndpointRow, EventRow, Subscriber
from dispatcher.store.tables import deliveries, endpoints, events, recoveries
from dispatcher.views import Recovery

_UNROUTED = "unrouted"
# Backfilling reads payloads, which may be 1 MiB each.
_EVENTS_AT_ONCE = 50


# A delivery's id, or an event's time in microseconds and its id.
_Cursor = Any


class _Scope(Record, frozen=True):
    """The columns of a recovery that choose what it sends."""

    table = recoveries

    endpoint_id: str | None
    customer_id: str | None
    cause: str | None
    since: datetime
    until: datetime
    types: list[str] | None


class _RecoveryRow(_Scope, frozen=True):
    id: str
    stages: list[list[str]]
    cursor: _Cursor
    count: int
    done: int
    actor: str
    finished_at: datetime | None


def start(services: Services, actor: Actor, endpoint_id: str, new: NewRecovery) -> Recovery:
    with services.database.read() as connection:
        endpoint = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
    actor.require("manage")
    if (code := schedule.refusal(endpoint.status)) and not new.dry_run:
        raise Conflict(schedule.REFUSALS[code], code=code)
    return _start(services, actor, new, endpoint, None)


def start_for_cause(services: Services, actor: Actor, cause: str, new: NewRecovery) -> Recovery:
    """Resends the dead letters of one cause, at every endpoint that can be sent to."""
    actor.require("audit")
    actor.require("manage")
    return _start(services, actor, msgspec.structs.replace(new, include=("failed",)), None, cause)


def get(services: Services, actor: Actor, recovery_id: str) -> Recovery:
    with services.database.read() as connection:
        return _view(find(connection, actor, _RecoveryRow, recovery_id))


def running(services: Services, actor: Actor, endpoint_id: str | None = None) -> list[Recovery]:
    statement = _RecoveryRow.select().where(visible(actor, recoveries), recoveries.c.finished_at.is_(None))
    if endpoint_id:
        statement = statement.where(recoveries.c.endpoint_id == endpoint_id)
    with services.database.read() as connection:
        return [_view(row) for row in _RecoveryRow.all(connection, statement.order_by(recoveries.c.id))]


def advance(services: Services, recovery_id: str) -> bool:
    """Does one chunk, and returns whether to call again. Safe from any number of workers."""
    unfinished = _RecoveryRow.select().where(
        recoveries.c.id == recovery_id, recoveries.c.finished_at.is_(None)
    )

    def work(connection: Connection) -> tuple[bool, set[str]]:
        row = _RecoveryRow.first(connection, unfinished.with_for_update(skip_locked=True))
        if row is None:
            return False, set()
        step = _backfill if row.stages[0] == [_UNROUTED] else _resend
        done, cursor, woken = step(connection, row)
        stages = row.stages if cursor else row.stages[1:]
        progress = {"done": row.done + done, "cursor": cursor, "stages": stages}
        finished_at = None if stages else clock.now()
        connection.execute(
            recoveries.update().where(recoveries.c.id == row.id).values(finished_at=finished_at, **progress)
        )
        return bool(stages), woken

    more, woken = services.database.transact(work)
    services.queues.nudge(woken)
    return more


def _start(
    services: Services, actor: Actor, new: NewRecovery, endpoint: EndpointRow | None, cause: str | None
) -> Recovery:
    if new.until and new.until <= new.since:
        raise Invalid("must be later than `since`.", field="until")
    # A fixed end: what is accepted from now on is not the recovery's business.
    until = min(new.until, clock.now()) if new.until else clock.now()
    endpoint_id, customer_id = (endpoint.id, endpoint.customer_id) if endpoint else (None, None)
    scope = _Scope(endpoint_id, customer_id, cause, new.since, until, new.types)
    statuses: list[str] = sorted(set(new.include) - {_UNROUTED})
    stages = [stage for stage in (statuses, [_UNROUTED] * (_UNROUTED in new.include)) if stage]
    with services.database.read() as connection:
        counts = [_resendable(scope, status).with_only_columns(func.count()) for status in statuses]
        count = sum(connection.execute(each).scalar_one() for each in counts)
        if endpoint and _UNROUTED in new.include:
            count += sum(_count_unrouted(connection, scope, endpoint))
    if new.dry_run:
        return Recovery(id=None, endpoint=endpoint_id, count=count, done=0, finished_at=None)

    recovery_id = ids.new("rec")
    with services.database.write() as connection:
        if endpoint:  # It may have been deleted during the count.
            find(connection, actor, EndpointRow, endpoint.id, EXISTING_ENDPOINT, lock=True)
        values = {"id": recovery_id, "stages": stages, "count": count, "done": 0, "actor": actor.name}
        connection.execute(recoveries.insert(), {**msgspec.structs.asdict(scope), **values})
        after = {
            "since": new.since,
            "until": until,
            "types": new.types,
            "include": new.include,
            "count": count,
        }
        action = "endpoint.recovered" if endpoint else "dead_letters.resent"
        audit.record(
            connection, actor, action, customer=customer_id, target=endpoint_id or cause, after=after
        )
    # A small recovery is finished before the caller hears of it.
    for _ in stages:
        advance(services, recovery_id)
    return get(services, actor, recovery_id)


def _of_types(column: ColumnElement[str], patterns: list[str] | None) -> ColumnElement[bool]:
    if patterns is None:
        return true()
    # Not LIKE, which ignores case on SQLite.
    starts = (func.substr(column, 1, len(each) - 1) == each[:-1] for each in patterns if each.endswith("*"))
    return or_(false(), column.in_(patterns), *starts)


def _resendable(scope: _Scope, status: str) -> Select[Any]:
    columns = deliveries.c
    statement = DeliveryAtEndpoint.select().where(
        has_status(status),
        columns.id >= ids.floor("dlv", scope.since),
        columns.id < ids.floor("dlv", scope.until),
        ~columns.erased,
        not_erased(deliveries),
        _of_types(columns.type, scope.types),
    )
    if scope.endpoint_id:
        return statement.where(columns.endpoint_id == scope.endpoint_id)
    return statement.where(columns.cause == scope.cause, endpoints.c.status.in_(["active", "paused"]))


def _resend(connection: Connection, recovery: _RecoveryRow) -> tuple[int, _Cursor, set[str]]:
    # One index range for each status, merged, so that an ordered endpoint keeps the original order.
    found: list[DeliveryAtEndpoint] = []
    for status in recovery.stages[0]:
        later = _resendable(recovery, status).where(deliveries.c.id > (recovery.cursor or ""))
        found += DeliveryAtEndpoint.all(connection, later.order_by(deliveries.c.id).limit(lifecycle.CHUNK))
    chunk = sorted(found, key=lambda row: row.id)[: lifecycle.CHUNK]
    sendable = [row for row in chunk if not schedule.refusal(row.endpoint_status)]
    done = lifecycle.restart(connection, sendable, "recover", recovery.actor)
    cursor = chunk[-1].id if len(sendable) == lifecycle.CHUNK else None
    return done, cursor, {row.endpoint_id for row in sendable}


def _unrouted(scope: _Scope, endpoint: EndpointRow) -> Select[Any]:
    routed = select(deliveries.c.id).where(
        deliveries.c.event_id == events.c.id, deliveries.c.endpoint_id == endpoint.id
    )
    return EventRow.select().where(
        events.c.customer_id == scope.customer_id,
        events.c.created_at >= scope.since,
        events.c.created_at < scope.until,
        ~events.c.test,
        not_erased(events),
        events.c.erased_at.is_(None),
        _of_types(events.c.type, scope.types),
        _of_types(events.c.type, endpoint.event_types),
        ~routed.exists(),
    )


def _chunk_after(statement: Select[Any], cursor: _Cursor) -> Select[Any]:
    order = events.c["created_at", "id"]
    if cursor:
        statement = statement.where(tuple_(*order) > (clock.from_microseconds(cursor[0]), cursor[1]))
    return statement.order_by(*order).limit(_EVENTS_AT_ONCE)


def _wanted(
    connection: Connection, rows: list[EventRow], endpoint: Subscriber
) -> tuple[list[routing.Draft], _Cursor]:
    """The events of a chunk that the endpoint wants now, and the next chunk's cursor."""
    drafts = (routing.Draft(view_event(row), row.data or b"") for row in rows)
    cursor = (
        (clock.to_microseconds(rows[-1].created_at), rows[-1].id) if len(rows) == _EVENTS_AT_ONCE else None
    )
    passes_over = interests.of(connection, [endpoint])[endpoint.id].reason_to_pass_over
    return [each for each in paced(drafts) if not passes_over(each.event.type, Payload(each.data))], cursor


def _count_unrouted(connection: Connection, scope: _Scope, endpoint: EndpointRow) -> Iterator[int]:
    statement = _unrouted(scope, endpoint)
    if not endpoint.filter:
        yield connection.execute(statement.with_only_columns(func.count())).scalar_one()
        return
    cursor = None
    while True:
        drafts, cursor = _wanted(
            connection, EventRow.all(connection, _chunk_after(statement, cursor)), endpoint
        )
        yield len(drafts)
        if cursor is None:
            return


def _backfill(connection: Connection, recovery: _RecoveryRow) -> tuple[int, _Cursor, set[str]]:
    endpoint = EndpointRow.one(connection, EndpointRow.select().where(endpoints.c.id == recovery.endpoint_id))
    if schedule.refusal(endpoint.status):
        return 0, None, set()
    # The shared lock keeps a payload from being erased until its new delivery can be seen.
    chunk = _chunk_after(_unrouted(recovery, endpoint), recovery.cursor).with_for_update(read=True, of=events)
    drafts, cursor = _wanted(connection, EventRow.all(connection, chunk), endpoint)
    lifecycle.create(connection, [draft.to(endpoint) for draft in drafts], "recover", recovery.actor)
    return len(drafts), cursor, {endpoint.id}


def _view(row: _RecoveryRow) -> Recovery:
    return row.to(Recovery, endpoint=row.endpoint_id)
