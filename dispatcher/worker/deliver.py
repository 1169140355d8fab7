"""One claimed delivery as an RQ job, and what its queue is told afterwards."""

from collections.abc import Callable
from typing import cast

from rq import get_current_job
from rq.job import Job
from rq.serializers import JSONSerializer

from dispatcher.common import clock, logs
from dispatcher.common.errors import Unavailable
from dispatcher.common.logs import log
from dispatcher.engine.states import Attempt, Lease
from dispatcher.queues.endpoint_queues import PREFIX, Claim, Release
from dispatcher.worker.courier import Courier
from dispatcher.worker.results import Recorded

_LOOK_AGAIN_MS = 20


class DeliveryJob(Job):
    """`on_loaded` is told when the job has left its first step."""

    def __init__(self, claim: Claim, courier: Courier, on_loaded: Callable[[], None]) -> None:
        super().__init__(PREFIX + claim.delivery, courier.services.queues.redis)
        self.serializer = JSONSerializer  # As an argument, RQ would inspect it again for every job.
        self.data = claim.job_data.encode()
        self.claim = claim
        self.courier = courier
        self.lease: Lease | None = None
        self._on_loaded: Callable[[], None] | None = on_loaded

    def run(self) -> Release:
        """A fault in our code is counted against this delivery alone. Raises only if that fails too."""
        try:
            return cast(Release, self.perform())
        except Unavailable as outage:
            log.warning("delivery_postponed", delivery_id=self.claim.delivery, reason=str(outage))
            is_fault = False
        except Exception as error:
            log.error("delivery_fault", delivery_id=self.claim.delivery, **logs.fault(error))
            self.courier.services.metrics.count("dispatcher_faults")
            is_fault = True
        finally:
            self.finish_loading()
        wait = self.courier.give_back(self.claim.delivery, self.lease, is_fault=is_fault)
        return Release(self.claim.endpoint, self.claim.delivery, wake_in=wait * 1000)

    def finish_loading(self) -> None:
        if on_loaded := self._on_loaded:
            self._on_loaded = None
            on_loaded()


def deliver(delivery_id: str) -> Release:
    """Queued jobs name this function."""
    job = cast(DeliveryJob, get_current_job())
    job.lease = lease = job.courier.load(delivery_id)
    job.finish_loading()
    # An expired lease means that this process was frozen, and another may have sent it since.
    if lease is None or lease.until <= clock.now():
        return Release(job.claim.endpoint, delivery_id, wake_in=_LOOK_AGAIN_MS)
    if job.courier.cancel_unwanted([lease]):
        return Release(job.claim.endpoint, delivery_id, wake_in=0)
    job.courier.fill_batch(lease)
    if attempted := job.courier.attempt(lease, job.claim.is_unhurried):
        return _release(*attempted)
    return Release(job.claim.endpoint, delivery_id, wake_in=0)


def _release(attempt: Attempt, recorded: Recorded | None) -> Release:
    delivery = attempt.lease.delivery
    release = Release(delivery.endpoint_id, delivery.id, requeue=bool(recorded and recorded.requeue))
    if attempt.outcome.is_success:
        release.signal = "faster"
    elif attempt.outcome.overloaded:
        release.signal = "slower"
    if delivery.ordered or delivery.batch:
        release.wake_in = 0
    elif recorded and recorded.next_attempt_at:
        release.wake_in = max(0, (recorded.next_attempt_at - clock.now()).total_seconds() * 1000)
    return release
