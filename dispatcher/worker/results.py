"""Writes attempts, with what follows from them for the delivery and its endpoint, in one commit."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, exc, select

from dispatcher.common import clock
from dispatcher.common.errors import Unavailable, outage_reason
from dispatcher.common.logs import log
from dispatcher.common.settings import Settings
from dispatcher.contract.masking import mask_changed_url, mask_url
from dispatcher.db import failures, packed_headers
from dispatcher.db.rows import EXISTING_ENDPOINT
from dispatcher.db.statements import insert_many
from dispatcher.db.tables import attempts, endpoints
from dispatcher.engine import batches, lifecycle, notices, routing, schedule, svix_notices
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt, Lease, Settled
from dispatcher.queues.endpoint_queues import Offer
from dispatcher.worker import endpoint_health


class Recorded(NamedTuple):
    status: str
    next_attempt_at: datetime | None
    # The endpoint's queued jobs were made under rules that have just changed.
    requeue: bool


def record(
    services: Services, made: Sequence[Attempt], *, is_shared: bool = False
) -> Sequence[Mapping[str, Recorded] | Unavailable]:
    """For each, the results by attempt, which lack any whose lease has passed to another."""
    work = partial(_record, services.settings, made)
    try:
        recorded, offer = services.database.transact(work, short_lock_timeout=is_shared)
    except exc.DBAPIError as error:
        if len(made) > 1 or not failures.is_of_storage(error):
            raise
        try:
            recorded, offer = services.database.transact(partial(work, is_damaged=True))
        except exc.DBAPIError:
            # The request was made, so its result waits. Giving it up would send the delivery again.
            log.error("attempt_unrecorded", attempt_id=made[0].id, reason=outage_reason(error))
            return [Unavailable("The attempt cannot be recorded.")]
    services.queues.offer(offer)
    return [recorded] * len(made)


def halve_batch(services: Services, lease: Lease) -> None:
    """Its deliveries go back in line, from where they are sent in smaller batches."""
    members, delivery = [lease, *lease.companions], lease.delivery
    assert delivery.batch

    def work(connection: Connection) -> None:
        batches.halve(connection, [each.delivery for each in members])
        # They have waited for a batch to fill once already.
        lifecycle.release(connection, members, sooner=max_wait)

    max_wait = delivery.batch["max_wait"]
    services.database.transact(work)
    log.info("batch_halved", endpoint_id=delivery.endpoint_id, size=len(members))


def give_back(services: Services, delivery_id: str, lease: Lease | None, *, is_fault: bool) -> float:
    """For a job that came to no attempt. Returns the seconds until the next try."""
    with services.database.write() as connection:
        for each in lease.companions if lease else ():
            lifecycle.give_back(connection, services.settings, each.delivery.id, each, is_fault=False)
        wait, failed = lifecycle.give_back(
            connection, services.settings, delivery_id, lease, is_fault=is_fault
        )
        if failed and connection.scalar(
            select(EXISTING_ENDPOINT).where(endpoints.c.id == failed.endpoint_id)
        ):
            routing.store(
                connection,
                notices.about_failed_delivery(failed, schedule.INTERNAL_ERROR, lifecycle.OUR_ERROR),
            )
    return wait


def _record(
    settings: Settings, made: Sequence[Attempt], connection: Connection, *, is_damaged: bool = False
) -> tuple[dict[str, Recorded], Offer]:
    now = clock.now()
    unhealthy = endpoint_health.lock(connection, settings, made)
    every = [each for first in made for each in (first, *first.companions)]
    settled = lifecycle.settle(connection, every, now, is_damaged=is_damaged)
    erased = {batches.first_of(each.attempt.id) for each in settled if each.erased}
    insert_many(
        connection,
        attempts,
        [_attempt_row(each, batches.first_of(each.attempt.id) in erased) for each in settled],
    )
    requests = {each.id for each in made}  # A batch counts once towards its endpoint's health.
    heard = [each.attempt for each in settled if each.attempt.id in requests]
    effects = endpoint_health.update(connection, settings, unhealthy, heard, now)
    # Its customer may have been erased during the attempt, and a notice would outlive that.
    deleted = {each.id for each in unhealthy if each.status == "deleted"}
    recorded, drafts = {}, svix_notices.about_attempts(connection, settled)
    for each in settled:
        delivery, outcome = each.attempt.lease.delivery, each.attempt.outcome
        requeue = delivery.endpoint_id in effects.requeued
        recorded[each.attempt.id] = Recorded(each.status, each.next_attempt_at, requeue)
        if each.has_just_failed and delivery.endpoint_id not in deleted:
            drafts += notices.about_failed_delivery(delivery, outcome.error_code, outcome.error)
    return recorded, routing.store(connection, drafts + effects.notices)


def _attempt_row(settled: Settled, is_erased: bool) -> dict[str, Any]:
    attempt = settled.attempt
    delivery, outcome, response = attempt.lease.delivery, attempt.outcome, attempt.outcome.response
    url = mask_url(delivery.url)
    with_payload = {
        "request_body": outcome.transformed_body,
        "transformed_url": outcome.transformed_url,
        "transformed_headers": outcome.transformed_headers,
        "error_detail": outcome.error_detail,
        "response_headers": response.headers,
        "response_body": response.body,
    }
    return {
        "id": attempt.id,
        "delivery_id": delivery.id,
        "trigger": delivery.trigger,
        "actor": delivery.actor,
        "url": mask_changed_url(url, outcome.transformed_url) if outcome.transformed_url else url,
        "method": outcome.method,
        "batch_size": attempt.batch_size,
        "batch_id": batches.id_in(outcome.sent_headers) if attempt.batch_size else None,
        "is_raw": delivery.body_format == "raw",
        "packed_headers": packed_headers.pack(outcome.sent_headers, attempt.id),
        "duration_ms": attempt.duration_ms,
        "status_code": response.status_code,
        "error_code": outcome.error_code,
        "error": outcome.error,
        "response_truncated": response.truncated,
        **(dict.fromkeys(with_payload) if is_erased else with_payload),
    }
