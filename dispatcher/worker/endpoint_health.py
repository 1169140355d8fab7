"""Applies attempts to their endpoints: the breaker, holds, notices and disabling."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, exists

from dispatcher.common.settings import Settings
from dispatcher.db import tables
from dispatcher.db.rows import EndpointHealth
from dispatcher.db.statements import among, update_many
from dispatcher.db.tables import endpoints
from dispatcher.engine import alerts, audit, health, lifecycle, notices, schedule, svix_notices
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.deleting import delete_endpoint
from dispatcher.engine.health import Health, Observation
from dispatcher.engine.routing import Draft
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt, State

# A success at a healthy endpoint changes nothing, so it takes no lock that workers would share.
_MAY_CHANGE = among(endpoints.c.id, "failed") | endpoints.c.failing_since.is_not(None)
_CONDITIONS = [
    among(endpoints.c.id, "endpoints") & each for each in (_MAY_CHANGE, _MAY_CHANGE | alerts.AWAITS_SUCCESS)
]
_LOCK, _LOCK_WITH_MAIL = (
    EndpointHealth.select().where(each).order_by(endpoints.c.id).with_for_update(key_share=True)
    for each in _CONDITIONS
)
_ANY, _ANY_WITH_MAIL = (exists(endpoints.c.id).where(each) for each in _CONDITIONS)


class Effects(NamedTuple):
    # The endpoints whose queues must be filled afresh.
    requeued: set[str]
    notices: list[Draft]


def lock(connection: Connection, settings: Settings, made: Sequence[Attempt]) -> list[EndpointHealth]:
    """The endpoints whose health these attempts may change."""
    return EndpointHealth.all(connection, _LOCK_WITH_MAIL if settings.smtp_url else _LOCK, _affected(made))


def lock_deliveries_if_healthy(
    connection: Connection, settings: Settings, made: Sequence[Attempt]
) -> list[State]:
    """The usual case, in one statement. It locks none if an endpoint may have to be locked first."""
    if any(_has_failed(each) or each.lease.delivery.failing_since for each in made):
        return []
    unless = _ANY_WITH_MAIL if settings.smtp_url else _ANY
    return lifecycle.lock_attempted(connection, made, unless, **_affected(made))


def _has_failed(attempt: Attempt) -> bool:
    return attempt.outcome.disables or not attempt.outcome.is_success


def _affected(made: Sequence[Attempt]) -> dict[str, set[str]]:
    return {
        "endpoints": {each.lease.delivery.endpoint_id for each in made},
        "failed": {each.lease.delivery.endpoint_id for each in made if _has_failed(each)},
    }


def delete_unsubscribed(
    services: Services, connection: Connection, locked: Sequence[EndpointHealth], made: Sequence[Attempt]
) -> list[EndpointHealth]:
    """An integration unsubscribes by answering 410, which is no trouble, so nobody is told.

    Their deliveries are cancelled before the attempts settle, so that none becomes a dead letter.
    Returns the endpoints as they are afterwards.
    """
    deliveries = (each.lease.delivery for each in made if each.outcome.disables)
    gone = {(each.endpoint_id, each.url, each.url_digest) for each in deliveries}
    after = []
    for each in locked:
        if each.integration and each.status != "deleted" and (each.id, each.url, each.url_digest) in gone:
            delete_endpoint(services, connection, SYSTEM, each.id)
            theirs = [it.lease.delivery.id for it in made if it.lease.delivery.endpoint_id == each.id]
            lifecycle.withdraw(connection, among(tables.deliveries.c.id, theirs), schedule.ENDPOINT_DELETED)
            lifecycle.withdraw_from_stopped(connection, each.id)  # The reconciler cancels a longer backlog.
            each = msgspec.structs.replace(each, status="deleted")
        after.append(each)
    return after


def update(
    connection: Connection,
    settings: Settings,
    locked: Sequence[EndpointHealth],
    made: Sequence[Attempt],
    now: datetime,
) -> Effects:
    # By URL too: what an earlier one answered says nothing about the present one.
    theirs = defaultdict(list)
    for attempt in (each for each in made if each.outcome.result != "cancelled"):
        delivery = attempt.lease.delivery
        theirs[delivery.endpoint_id, delivery.url, delivery.url_digest].append(attempt)
    effects, changes, to_disable = Effects(set(), []), [], []
    for endpoint in locked:
        its = theirs[endpoint.id, endpoint.url, endpoint.url_digest]
        if not its or schedule.why_unsendable(endpoint.status):
            continue
        after = _observe(endpoint, its, settings, now, effects.notices)
        reason = None
        if any(attempt.outcome.disables for attempt in its):
            reason = "gone"
        elif endpoint.status == "active" and health.failing_for(after, now) >= settings.disable_after:
            reason = "failing"
        alerts.note_attempts(connection, settings, endpoint, after, its, is_disabled=bool(reason))
        is_held_anew = after.held_until not in (None, endpoint.held_until)
        if requeue := bool(reason) or is_held_anew or after.failed_probes != endpoint.failed_probes:
            effects.requeued.add(endpoint.id)
        changes.append(
            {"id": endpoint.id, "version": endpoint.version + requeue, **msgspec.structs.asdict(after)}
        )
        if reason:
            to_disable.append((endpoint, reason, after.last_error))
    update_many(connection, endpoints, changes)
    for endpoint, reason, error in to_disable:
        _disable(connection, endpoint, reason, now)
        effects.notices.extend(
            notices.about_endpoint("endpoint.disabled", endpoint, reason=reason, error=error)
            + svix_notices.about_endpoint(
                connection,
                "endpoint.disabled",
                endpoint,
                failSince=endpoint.failing_since or now,
                trigger="automatic",
            )
        )
    return effects


def _observe(
    endpoint: EndpointHealth, made: list[Attempt], settings: Settings, now: datetime, drafts: list[Draft]
) -> Health:
    after = endpoint.to(Health)
    for attempt in made:
        delivery = attempt.lease.delivery
        seen = Observation(delivery.id, attempt.outcome, was_probe=delivery.failed_probes is not None)
        before, after = after, health.observe(after, seen, settings, now)
        if after.failing_announced and not before.failing_announced:
            details = {"failing_since": after.failing_since, "error": after.last_error}
            drafts += notices.about_endpoint("endpoint.failing", endpoint, **details)
        elif before.failing_announced and not after.failing_announced:
            drafts += notices.about_endpoint(
                "endpoint.recovered", endpoint, failing_since=before.failing_since
            )
    return after


def _disable(connection: Connection, endpoint: EndpointHealth, reason: str, now: datetime) -> None:
    after = {"status": "disabled", "disabled_reason": reason}
    values = {**after, "status_since": now, "updated_at": now, "hold_reason": None, "held_until": None}
    connection.execute(endpoints.update().where(endpoints.c.id == endpoint.id), values)
    # The reconciler skips the rest of a long backlog.
    lifecycle.withdraw_from_stopped(connection, endpoint.id)
    audit.record(
        connection,
        SYSTEM,
        "endpoint.disabled",
        customer=endpoint.customer_id,
        target=endpoint.id,
        before={"status": endpoint.status},
        after=after,
    )
