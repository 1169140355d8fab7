"""Writes attempts, with what follows from them for the delivery and its endpoint, in one commit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, or_, select

from dispatcher.base import backoff, clock, ids
from dispatcher.base.settings import Settings
from dispatcher.core import audit, notices, routing, schedule
from dispatcher.core.access import SYSTEM
from dispatcher.core.routing import Draft
from dispatcher.delivery.leases import Lease
from dispatcher.queues.endpoint_queues import Offer
from dispatcher.rules import health
from dispatcher.rules.health import Health, Observation
from dispatcher.rules.policy import Decision, Reply
from dispatcher.services import Services
from dispatcher.store.rows import to_struct
from dispatcher.store.statements import among, insert_many, update_many
from dispatcher.store.tables import attempts, deliveries, endpoints

MOST_FAULTS = 5
_LONGEST_WAIT_AFTER_FAULT = 60.0
_OUR_ERROR = "An error in the dispatcher kept this from being sent."

_LOCK_DELIVERIES = (
    select(
        *deliveries.c["id", "lease_id", "status", "cause", "next_attempt_at", "finished_at"],
        *deliveries.c["tries", "attempt_count", "trigger", "actor", "resent", "erased"],
    )
    .where(among(deliveries.c.id, "deliveries"))
    .order_by(deliveries.c.id)
    .with_for_update(key_share=True)
)
# A success at a healthy endpoint changes nothing, so it takes no lock that workers would share.
_LOCK_ENDPOINTS = (
    select(
        *endpoints.c["id", "customer_id", "url", "status", "version"], *endpoints.c[Health.__struct_fields__]
    )
    .where(
        among(endpoints.c.id, "endpoints"),
        or_(among(endpoints.c.id, "failed"), endpoints.c.failing_since.is_not(None)),
    )
    .order_by(endpoints.c.id)
    .with_for_update(key_share=True)
)


@dataclass(slots=True)
class Attempt:
    id: str
    lease: Lease
    request_headers: dict[str, str]
    reply: Reply
    decision: Decision


@dataclass(slots=True)
class Recorded:
    status: str
    next_attempt_at: datetime | None
    # The endpoint's queued jobs were made under rules that have just changed.
    requeue: bool = False


@dataclass
class _Batch:
    connection: Connection
    settings: Settings
    now: datetime = field(default_factory=clock.now)
    notices: list[Draft] = field(default_factory=list)
    health: list[dict[str, Any]] = field(default_factory=list)
    to_disable: list[tuple[Row[Any], str, str | None]] = field(default_factory=list)


def record(services: Services, made: Sequence[Attempt]) -> list[Recorded | None]:
    """None for an attempt whose lease has passed to another: its result is late and changes nothing."""
    recorded, offer = services.database.transact(lambda each: _record(_Batch(each, services.settings), made))
    services.queues.offer(offer)
    return [recorded.get(attempt.id) for attempt in made]


def give_back(services: Services, delivery_id: str, lease: Lease | None, *, is_fault: bool) -> float:
    """Ends a lease without using an attempt, and returns the seconds until the next try."""
    settings = services.settings
    with services.database.write() as connection:
        locking = select(deliveries).where(deliveries.c.id == delivery_id).with_for_update(key_share=True)
        row = connection.execute(locking).first()
        is_free = row and (row.lease_until is None or row.lease_until <= clock.now())
        if row is None or not (row.lease_id == lease.id if lease else is_free):
            return 0
        faults = row.fault_count + is_fault
        cap = min(settings.retry_cap, _LONGEST_WAIT_AFTER_FAULT)
        wait = backoff.delay(max(faults, 1), settings.retry_base, settings.retry_factor, cap)
        changes = {"lease_id": None, "lease_until": None, "fault_count": faults}
        changes["next_attempt_at"] = (
            clock.after(wait) if row.next_attempt_at and faults < MOST_FAULTS else None
        )
        if faults >= MOST_FAULTS and row.status == "pending":
            changes |= {"status": "failed", "cause": "internal_error", "last_error": _OUR_ERROR}
            changes["finished_at"] = clock.now()
            routing.store(connection, notices.about_failed_delivery(row, "internal_error", _OUR_ERROR))
        connection.execute(deliveries.update().where(deliveries.c.id == delivery_id), changes)
    return wait if changes["next_attempt_at"] else 0


def _record(batch: _Batch, made: Sequence[Attempt]) -> tuple[dict[str, Recorded], Offer]:
    connection = batch.connection
    affected = {
        "endpoints": {attempt.lease.row.endpoint_id for attempt in made},
        "failed": {attempt.lease.row.endpoint_id for attempt in made if not attempt.reply.is_success},
    }
    unhealthy = connection.execute(_LOCK_ENDPOINTS, affected).all()
    locked = connection.execute(_LOCK_DELIVERIES, {"deliveries": [attempt.lease.row.id for attempt in made]})
    rows = {(row.id, row.lease_id): row for row in locked}
    current = [
        (attempt, row) for attempt in made if (row := rows.get((attempt.lease.row.id, attempt.lease.id)))
    ]

    changes = [_next_state(batch, attempt, row) for attempt, row in current]
    insert_many(connection, attempts, [_attempt_row(attempt, row.erased) for attempt, row in current])
    update_many(connection, deliveries, changes)

    by_endpoint = defaultdict(list)
    for attempt, _ in current:
        by_endpoint[attempt.lease.row.endpoint_id].append(attempt)
    requeued = {
        endpoint.id for endpoint in unhealthy if _update_health(batch, endpoint, by_endpoint[endpoint.id])
    }
    update_many(connection, endpoints, batch.health)
    for disabling in batch.to_disable:
        _disable(batch, *disabling)
    recorded = {
        attempt.id: Recorded(
            change["status"], change["next_attempt_at"], attempt.lease.row.endpoint_id in requeued
        )
        for (attempt, _), change in zip(current, changes, strict=True)
    }
    return recorded, routing.store(connection, batch.notices)


def _next_state(batch: _Batch, attempt: Attempt, row: Row[Any]) -> dict[str, Any]:
    """`row` is the delivery as it is now: it may have been resent, cancelled or skipped meanwhile."""
    reply, decision = attempt.reply, attempt.decision
    state = {
        "id": row.id,
        "status": row.status,
        "cause": row.cause,
        "finished_at": row.finished_at,
        "next_attempt_at": row.next_attempt_at,
        "tries": row.tries,
        "trigger": row.trigger,
        "actor": row.actor,
        "attempt_count": row.attempt_count + 1,
        "lease_id": None,
        "lease_until": None,
        "last_attempt_at": ids.created_at(attempt.id),
        "last_status_code": reply.status_code,
        "last_duration_ms": reply.duration_ms,
        "last_error": reply.error,
    }
    if reply.is_success and row.status != "succeeded":
        state |= {"status": "succeeded", "cause": None, "finished_at": batch.now}
    if row.resent:
        return state  # A resend came during the attempt, and its fresh schedule stands.
    state |= {"tries": row.tries + 1, "next_attempt_at": None}
    if state["status"] != "pending":
        return state
    if decision.outcome == "retry":
        due = batch.now + timedelta(seconds=decision.retry_in)
        return state | {"next_attempt_at": due, "trigger": "retry", "actor": None}
    batch.notices += notices.about_failed_delivery(attempt.lease.row, reply.error_code, reply.error)
    return state | {"status": "failed", "cause": reply.error_code, "finished_at": batch.now}


def _attempt_row(attempt: Attempt, erased: bool) -> dict[str, Any]:
    delivery, reply = attempt.lease.row, attempt.reply
    return {
        "id": attempt.id,
        "delivery_id": delivery.id,
        "trigger": delivery.trigger,
        "actor": delivery.actor,
        "url": delivery.url,
        "request_headers": attempt.request_headers,
        "duration_ms": reply.duration_ms,
        "status_code": reply.status_code,
        "error_code": reply.error_code,
        "error": reply.error,
        "response_headers": None if erased or reply.status_code is None else reply.headers,
        "response_truncated": reply.truncated,
        "response_body": None if erased else reply.body,
    }


def _update_health(batch: _Batch, endpoint: Row[Any], made: list[Attempt]) -> bool:
    """Returns whether the endpoint's queue must be filled afresh."""
    # What an earlier URL answered says nothing about the present one.
    made = [attempt for attempt in made if attempt.lease.row.url == endpoint.url]
    if not made or schedule.refusal(endpoint.status):
        return False
    before = after = to_struct(endpoint, Health)
    for attempt in made:
        row = attempt.lease.row
        seen = Observation(row.id, attempt.decision, attempt.reply.error, row.failed_probes is not None)
        previous, after = after, health.observe(after, seen, batch.settings, batch.now)
        if after.failing_announced and not previous.failing_announced:
            details = {"failing_since": after.failing_since, "error": after.last_error}
            batch.notices += notices.about_endpoint("endpoint.failing", endpoint, **details)
        elif previous.failing_announced and not after.failing_announced:
            batch.notices += notices.about_endpoint(
                "endpoint.recovered", endpoint, failing_since=previous.failing_since
            )

    reason = None
    if any(attempt.decision.gone for attempt in made):
        reason = "gone"
    elif endpoint.status == "active" and health.failing_for(after, batch.now) >= batch.settings.disable_after:
        reason = "failing"
    is_held_anew = after.held_until not in (None, before.held_until)
    requeue = bool(reason) or is_held_anew or after.failed_probes != before.failed_probes
    values = msgspec.structs.asdict(after) | {"version": endpoint.version + requeue}
    batch.health.append({"id": endpoint.id, **values})
    if reason:
        batch.to_disable.append((endpoint, reason, after.last_error))
    return requeue


def _disable(batch: _Batch, endpoint: Row[Any], reason: str, error: str | None) -> None:
    after = {"status": "disabled", "disabled_reason": reason}
    values = {
        **after,
        "status_since": batch.now,
        "updated_at": batch.now,
        "hold_reason": None,
        "held_until": None,
    }
    batch.connection.execute(endpoints.update().where(endpoints.c.id == endpoint.id), values)
    # The reconciler skips the rest of a long backlog.
    schedule.withdraw_from_stopped(batch.connection, endpoint.id)
    audit.record(
        batch.connection,
        SYSTEM,
        "endpoint.disabled",
        customer=endpoint.customer_id,
        target=endpoint.id,
        before={"status": endpoint.status},
        after=after,
    )
    batch.notices += notices.about_endpoint("endpoint.disabled", endpoint, reason=reason, error=error)
