"""One delivery attempt, as an RQ job: load, sign, send, record."""

import time
from collections.abc import Callable
from functools import partial
from typing import cast

import gevent
import tenacity
from opentelemetry.trace import SpanKind, StatusCode
from rq import get_current_job
from rq.job import Job
from rq.serializers import JSONSerializer

from dispatcher.base import clock, ids, logs, tracing
from dispatcher.base.errors import Unavailable
from dispatcher.base.logs import log
from dispatcher.delivery import leases, recording
from dispatcher.delivery.leases import Lease
from dispatcher.delivery.recording import Attempt, Recorded
from dispatcher.destinations.http import request
from dispatcher.destinations.http.transport import Transport
from dispatcher.operations.reports import stats
from dispatcher.queues.endpoint_queues import PREFIX, Claim, Release
from dispatcher.rules import policy
from dispatcher.services import Services
from dispatcher.store.batcher import Batcher

_LOOK_AGAIN_MS = 20
# Results that wait for the same tick share a commit, which matters most at a moderate load.
_RECORD_TICK = 0.1

# A result is kept until the database is back, so our outage costs neither an attempt nor a duplicate.
_through_outages = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    wait=tenacity.wait_exponential_jitter(initial=0.05, max=1, jitter=0.1),
)


class Courier:
    """What all the jobs of one worker share. `on_loaded` is told when a job has left the first step."""

    def __init__(self, services: Services, on_loaded: Callable[[], None]) -> None:
        self.services = services
        self.on_loaded = on_loaded
        self.transport = Transport(services.settings)
        self.load = Batcher(_through_outages(partial(leases.take, services)), gather=gevent.sleep)
        record = _through_outages(partial(recording.record, services))
        self.record = Batcher(record, gather=gevent.sleep)
        # Apart and in small batches, so that a wave of them does not hold healthy endpoints' slots.
        self.record_timeout = Batcher(record, limit=15, gather=gevent.sleep)


class DeliveryJob(Job):
    def __init__(self, claim: Claim, courier: Courier) -> None:
        super().__init__(PREFIX + claim.delivery, courier.services.queues.redis)
        self.serializer = JSONSerializer  # As an argument, RQ would inspect it again for every job.
        self.data = claim.job_data.encode()
        self.claim = claim
        self.courier = courier
        self.lease: Lease | None = None
        self.is_loading = True

    def run(self) -> Release:
        """Never raises: a fault in our code is counted against this delivery alone."""
        services = self.courier.services
        try:
            return cast(Release, self.perform())
        except Unavailable as outage:
            log.warning("delivery_postponed", delivery_id=self.claim.delivery, reason=str(outage))
            is_fault = False
        except Exception as error:
            log.error("delivery_fault", delivery_id=self.claim.delivery, **logs.fault(error))
            services.meter.count("dispatcher_faults")
            is_fault = True
        finally:
            self.finish_loading()
        wait = _through_outages(recording.give_back)(
            services, self.claim.delivery, self.lease, is_fault=is_fault
        )
        return Release(self.claim.endpoint, self.claim.delivery, wake_in=wait * 1000)

    def finish_loading(self) -> None:
        if self.is_loading:
            self.is_loading = False
            self.courier.on_loaded()


def deliver(delivery_id: str) -> Release:
    job = cast(DeliveryJob, get_current_job())
    courier, services = job.courier, job.courier.services

    job.lease = lease = courier.load(delivery_id)
    job.finish_loading()
    # An expired lease means that this process was frozen, and another may have sent it since.
    if lease is None or lease.until <= clock.now():
        return Release(job.claim.endpoint, delivery_id, wake_in=_LOOK_AGAIN_MS)
    row, attempt_id = lease.row, ids.new("att")

    with tracing.span("webhook attempt", SpanKind.CONSUMER, row.traceparent) as span:
        signed = request.sign(row, attempt_id, services.vault)
        reply = courier.transport.send(signed)
        decision = policy.decide(
            reply, row.tries + 1, row.retry_client_errors, services.settings, clock.now()
        )
        attempt = Attempt(attempt_id, lease, signed.logged_headers, reply, decision)
        # The breaker counts failures in a row, so among failures a success must keep its place.
        if job.claim.is_unhurried and reply.is_success and row.failing_since is None:
            gevent.sleep(_RECORD_TICK - time.monotonic() % _RECORD_TICK)
        recorded = (courier.record_timeout if reply.error_code == "timeout" else courier.record)(attempt)

        fields = _report(services, attempt, recorded)
        if span.is_recording():
            span.set_attributes(
                {f"webhook.{name}": value for name, value in fields.items() if value is not None}
            )
            span.set_status(StatusCode.OK if reply.is_success else StatusCode.ERROR)
    return _release(attempt, recorded)


def _report(services: Services, attempt: Attempt, recorded: Recorded | None) -> dict[str, str | int | None]:
    """The attempt's one log line, and its share of the metrics and charts."""
    row, reply, started = attempt.lease.row, attempt.reply, ids.created_at(attempt.id)
    fields = {
        "attempt_id": attempt.id,
        "delivery_id": row.id,
        "event_id": row.event_id,
        "endpoint_id": row.endpoint_id,
        "customer": row.customer_id,
        "correlation_id": row.correlation_id,
        "type": row.type,
        "trigger": row.trigger,
        "number": row.attempt_count + 1,
        "status_code": reply.status_code,
        "error_code": reply.error_code,
        "duration_ms": reply.duration_ms,
        "delivery_status": recorded.status if recorded else "superseded",
    }
    log.info("attempt", **fields)
    services.meter.count("dispatcher_attempts", outcome=attempt.decision.outcome)
    services.meter.observe("dispatcher_attempt_duration_seconds", reply.duration_ms / 1000)
    if row.trigger == "first":
        services.meter.observe(
            "dispatcher_first_attempt_delay_seconds", (started - row.created_at).total_seconds()
        )
    amounts = {"succeeded" if reply.is_success else "failed": 1, "duration_ms": reply.duration_ms}
    for endpoint_id in (row.endpoint_id, stats.ALL_ENDPOINTS):
        services.traffic.add((endpoint_id, stats.minute_of(started)), **amounts)
    return fields


def _release(attempt: Attempt, recorded: Recorded | None) -> Release:
    row = attempt.lease.row
    release = Release(row.endpoint_id, row.id, requeue=bool(recorded and recorded.requeue))
    if attempt.reply.is_success:
        release.signal = "faster"
    elif attempt.decision.overloaded:
        release.signal = "slower"
    if row.ordered:
        release.wake_in = 0
    elif recorded and recorded.next_attempt_at:
        release.wake_in = max(0, (recorded.next_attempt_at - clock.now()).total_seconds() * 1000)
    return release
