"""Writes attempts, with what follows from them for the delivery and its endpoint, in one commit."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import gevent
from gevent.lock import Semaphore
from opentelemetry.trace import INVALID_SPAN, Span
from sqlalchemy import Connection, select

from dispatcher.common import clock, pacing
from dispatcher.common.errors import Damaged
from dispatcher.common.logs import log
from dispatcher.common.settings import Settings
from dispatcher.contract.masking import mask_changed_url, mask_url
from dispatcher.db import packed_headers
from dispatcher.db.fair_commit import FairCommit
from dispatcher.db.isolation import retry_on_outage, retry_on_outage_or_damage
from dispatcher.db.rows import EXISTING_ENDPOINT
from dispatcher.db.tables import endpoints
from dispatcher.destinations.outcomes import TIMEOUT, Response
from dispatcher.engine import batches, lifecycle, notices, retry_policy, routing, schedule, svix_notices
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt, Lease, Settled
from dispatcher.queues.endpoint_queues import Offer, Release
from dispatcher.worker import endpoint_health, reporting
from dispatcher.worker.progress import Progress

# Results that wait for the same tick share a commit, for the benchmark row `latency`.
_TICK_SECONDS = 0.1
# Hanging requests time out in a wave, and other results would wait behind it in the benchmark row `hanging`.
_TIMEOUTS_AT_ONCE = 8
_RESPONSE_KEPT_BY_BATCH_MEMBERS = 500


class _Recorded(NamedTuple):
    status: str
    next_attempt_at: datetime | None
    # The endpoint's queued jobs were made under rules that have just changed.
    requeue: bool


class Recorder:
    """All the jobs of one worker share it, so that concurrent results share a commit."""

    def __init__(self, services: Services, progress: Progress) -> None:
        self._services, self._progress = services, progress
        self._transactions = FairCommit(self._commit, lambda each: each.batch_size or 1, gevent.sleep)
        self._timeouts = Semaphore(_TIMEOUTS_AT_ONCE)

    def record(self, attempt: Attempt, span: Span, *, may_wait: bool) -> Release:
        """Returns what to tell the endpoint's queue."""
        delivery, outcome = attempt.lease.delivery, attempt.outcome
        if outcome.too_large and attempt.lease.batch_members:
            with self._progress.watching("record"):
                _halve_batch(self._services, attempt.lease)
            return Release(delivery.endpoint_id, delivery.id, wake_in=0)
        if delivery.batch:
            attempt.batch_size = len(attempt.lease.all)
            attempt.batch_members = _attempts_of_batch_members(attempt, self._services.settings)
        # The breaker counts failures in a row, so among failures a success must keep its place.
        if may_wait and outcome.is_success and delivery.failing_since is None:
            gevent.sleep(_TICK_SECONDS - time.monotonic() % _TICK_SECONDS)
        with self._progress.watching("record"):
            recorded = self._save(attempt)
        for each in pacing.paced((*attempt.batch_members, attempt)):
            status = recorded[each.id].status if each.id in recorded else "superseded"
            reporting.report(self._services, each, status, span if each is attempt else INVALID_SPAN)
        return _release(attempt, recorded.get(attempt.id))

    @retry_on_outage_or_damage
    def _save(self, attempt: Attempt) -> dict[str, _Recorded]:
        """The request was made, so its result is never given up. That would send the delivery again."""
        try:
            with self._timeouts if attempt.outcome.error_code == TIMEOUT else nullcontext():
                # It calls `_commit`.
                return self._transactions.commit(attempt, attempt.lease.delivery.customer_id)
        except Damaged as error:
            reporting.report_fault(self._services, attempt.lease.delivery.id, error)
            raise

    def _commit(self, made: list[Attempt], is_shared: bool) -> list[dict[str, _Recorded]]:
        services = self._services
        recorded, offer = services.database.transact(
            lambda connection: _write(services, connection, made), short_lock_timeout=is_shared
        )
        services.queues.offer(offer)
        return [recorded] * len(made)

    def give_back(self, delivery_id: str, lease: Lease | None, *, is_bug: bool) -> float:
        """For a job that came to no attempt. Returns the seconds until the next try."""
        with self._progress.watching("record"):
            return _give_back(self._services, delivery_id, lease, is_bug)


def _write(
    services: Services, connection: Connection, made: Sequence[Attempt]
) -> tuple[dict[str, _Recorded], Offer]:
    """The results are by attempt, and lack any whose lease has passed to another worker."""
    now, settings = clock.now(), services.settings
    every = [each for first in made for each in (first, *first.batch_members)]
    unhealthy = []
    if not (locked := endpoint_health.lock_deliveries_if_healthy(connection, settings, every)):
        unhealthy = endpoint_health.lock(connection, settings, made)
        unhealthy = endpoint_health.delete_unsubscribed(services, connection, unhealthy, every)
        locked = lifecycle.lock_attempted(connection, every)
    settled = lifecycle.settle(connection, locked, every, now, _attempt_rows)
    requests = {each.id for each in made}  # A batch counts once towards its endpoint's health.
    counted = [each.attempt for each in settled if each.attempt.id in requests]
    effects = endpoint_health.update(connection, settings, unhealthy, counted, now)
    # Its customer may have been erased during the attempt, and a notice would outlive that.
    deleted = {each.id for each in unhealthy if each.status == "deleted"}
    recorded, drafts = {}, svix_notices.about_attempts(connection, settled)
    for each in settled:
        delivery, outcome = each.attempt.lease.delivery, each.attempt.outcome
        requeue = delivery.endpoint_id in effects.requeued
        recorded[each.attempt.id] = _Recorded(each.status, each.next_attempt_at, requeue)
        if each.has_just_failed and delivery.endpoint_id not in deleted:
            drafts += notices.about_failed_delivery(delivery, outcome.error_code, outcome.error)
    return recorded, routing.store(connection, drafts + effects.notices)


def _attempt_rows(settled: list[Settled]) -> list[dict[str, Any]]:
    erased = {batches.first_of(each.attempt.id) for each in settled if each.erased}
    return [_attempt_row(each, batches.first_of(each.attempt.id) in erased) for each in settled]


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
        "batch_id": outcome.sent_headers.get("webhook-id", "") if attempt.batch_size else None,
        "is_raw": delivery.body_format == "raw",
        "packed_headers": packed_headers.pack(outcome.sent_headers, attempt.id),
        "duration_ms": attempt.duration_ms,
        "status_code": response.status_code,
        "error_code": outcome.error_code,
        "error": outcome.error,
        "response_truncated": response.truncated,
        **(dict.fromkeys(with_payload) if is_erased else with_payload),
    }


def _release(attempt: Attempt, recorded: _Recorded | None) -> Release:
    delivery = attempt.lease.delivery
    release = Release(delivery.endpoint_id, delivery.id, requeue=bool(recorded and recorded.requeue))
    if attempt.outcome.is_success:
        release.signal = "faster"
    elif attempt.outcome.overloaded:
        release.signal = "slower"
    if delivery.ordered or delivery.batch:
        release.wake_in, release.took = 0, attempt.duration_ms
    elif recorded and recorded.next_attempt_at:
        release.retry_in = max(0, (recorded.next_attempt_at - clock.now()).total_seconds() * 1000)
    return release


def _attempts_of_batch_members(first: Attempt, settings: Settings) -> list[Attempt]:
    """Those with as many tries wait as long, and so go together again."""
    whole, decisions = first.outcome.response, {first.lease.delivery.tries: first.decision}
    body = whole.body and whole.body[:_RESPONSE_KEPT_BY_BATCH_MEMBERS]
    brief = Response(whole.status_code, whole.headers and {}, body, whole.truncated or body != whole.body)
    outcome, made = replace(first.outcome, response=brief), []
    for number, lease in enumerate(first.lease.batch_members, 1):
        if (tries := lease.delivery.tries) not in decisions:
            decisions[tries] = retry_policy.decide(outcome, tries + 1, settings)
        attempt_id = batches.attempt_id(first.id, number)
        made.append(replace(first, id=attempt_id, lease=lease, decision=decisions[tries], outcome=outcome))
    return made


@retry_on_outage
def _halve_batch(services: Services, lease: Lease) -> None:
    """It uses no attempt. Its deliveries are due again, and go in smaller batches."""
    assert lease.delivery.batch
    max_wait = lease.delivery.batch["max_wait"]

    def work(connection: Connection) -> None:
        batches.halve(connection, [each.delivery for each in lease.all])
        # They have waited for a batch to fill once already.
        lifecycle.release(connection, lease.all, sooner=max_wait)

    services.database.transact(work)
    log.info("batch_halved", endpoint_id=lease.delivery.endpoint_id, size=len(lease.all))


@retry_on_outage
def _give_back(services: Services, delivery_id: str, lease: Lease | None, is_bug: bool) -> float:
    settings = services.settings
    with services.database.write() as connection:
        for each in lease.batch_members if lease else ():
            lifecycle.give_back(connection, settings, each.delivery.id, each, is_bug=False)
        wait, failed = lifecycle.give_back(connection, settings, delivery_id, lease, is_bug=is_bug)
        if failed and connection.scalar(
            select(EXISTING_ENDPOINT).where(endpoints.c.id == failed.endpoint_id)
        ):
            notice = notices.about_failed_delivery(failed, schedule.INTERNAL_ERROR, lifecycle.OUR_ERROR)
            routing.store(connection, notice)
    return wait
