"""The RQ job that delivers: take the lease, send, record."""

from typing import cast

from opentelemetry.trace import SpanKind
from rq import get_current_job
from rq.job import Job

from dispatcher.common import ids, tracing
from dispatcher.common.errors import Damaged, Unavailable
from dispatcher.common.logs import log
from dispatcher.destinations import credentials
from dispatcher.engine import batches, retry_policy
from dispatcher.engine.send import Sender
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt, Lease
from dispatcher.queues.endpoint_queues import Claim, Release
from dispatcher.queues.scripts import PREFIX
from dispatcher.worker import reporting
from dispatcher.worker.leases import Leases
from dispatcher.worker.recorder import Recorder

_LOOK_AGAIN_MS = 20


class DeliveryJob(Job):
    """A claimed job, with what all jobs of its worker share. `perform()` calls `deliver`."""

    def __init__(
        self, claim: Claim, services: Services, leases: Leases, sender: Sender, recorder: Recorder
    ) -> None:
        super().__init__(PREFIX + claim.delivery, services.queues.redis)
        self.func_name, self.instance = f"{deliver.__module__}.{deliver.__name__}", None
        self.args, self.kwargs = [claim.delivery], {}
        self.claim, self.services = claim, services
        self.leases, self.sender, self.recorder = leases, sender, recorder
        self.lease: Lease | None = None


def deliver(delivery_id: str) -> Release:
    """Returns what to tell the endpoint's queue. Raises only if not even an error could be recorded."""
    job = cast(DeliveryJob, get_current_job())
    try:
        job.lease = lease = job.leases.take(delivery_id)
        if lease is None or not job.leases.prepare(lease):
            return Release(job.claim.endpoint, delivery_id, wake_in=_LOOK_AGAIN_MS)
        with tracing.span("webhook attempt", SpanKind.CONSUMER, lease.delivery.traceparent) as span:
            attempt = _send(job, lease)
            return job.recorder.record(attempt, span, may_wait=job.claim.may_wait)
    except Exception as error:
        return _give_back(job, error)


def _send(job: DeliveryJob, lease: Lease) -> Attempt:
    delivery, attempt_id = lease.delivery, ids.new("att")
    outgoing = batches.as_one([each.delivery for each in lease.all]) if delivery.batch else delivery
    secrets = credentials.decrypt(job.services.encryptor, delivery.credentials)
    outcome, duration_ms = job.sender.send(outgoing, secrets, attempt_id)
    decision = retry_policy.decide(outcome, delivery.tries + 1, job.services.settings)
    return Attempt(attempt_id, lease, decision, outcome, duration_ms)


def _give_back(job: DeliveryJob, error: Exception) -> Release:
    """It uses no attempt. Only a bug in our code counts against the delivery, and against no other."""
    delivery_id, is_bug = job.claim.delivery, not isinstance(error, Unavailable)
    if is_bug or isinstance(error, Damaged):
        reporting.report_fault(job.services, delivery_id, error)
    else:
        log.warning("delivery_postponed", delivery_id=delivery_id, reason=str(error))
    wait = job.recorder.give_back(delivery_id, job.lease, is_bug=is_bug)
    return Release(job.claim.endpoint, delivery_id, retry_in=wait * 1000)
