"""The send path: load → render → sign → send → record."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import gevent
import tenacity
from opentelemetry.trace import SpanKind
from sqlalchemy import exc

from dispatcher.base import ids, tracing
from dispatcher.base.errors import Unavailable, outage_reason
from dispatcher.core import lifecycle
from dispatcher.core.lifecycle import Attempt, Lease
from dispatcher.delivery import recording, reporting, steps
from dispatcher.delivery.progress import Progress
from dispatcher.delivery.recording import Recorded
from dispatcher.destinations.kinds import Destinations
from dispatcher.rules import outcomes, policy
from dispatcher.services import Services
from dispatcher.store.batcher import Batcher
from dispatcher.store.lanes import Lanes

T = TypeVar("T")

# Results that wait for the same tick share a commit, which matters most at a moderate load.
_RECORD_TICK = 0.1
# When this many different deliveries in a row cannot be loaded, the table is at fault and not their rows.
_UNLOADABLE_IN_AN_OUTAGE = 4

# A result is kept until the database is back, so our outage costs neither an attempt nor a duplicate.
_through_outages = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    wait=tenacity.wait_exponential_jitter(initial=0.05, max=1, jitter=0.1),
)


class Courier:
    """All the jobs of one worker share it, so concurrent loads share a statement and records a commit."""

    def __init__(self, services: Services, progress: Progress) -> None:
        self.services = services
        self.destinations = Destinations(services.settings)
        self._progress = progress
        self._unloadable: set[str] = set()
        self._load = Batcher(
            partial(lifecycle.take, services.database, services.settings.lease), gather=gevent.sleep
        )
        record = partial(recording.record, services)
        lanes = partial(Lanes, owner=_customer_of, gather=gevent.sleep)
        self._record = lanes(record, limit=200)
        # Apart and in small batches, so that a wave of them does not hold healthy endpoints' slots.
        # Workers wait for each other's locks in such a wave, and giving up would scatter it into single rows.
        self._record_timeout = lanes(lambda made, /, *, is_shared: record(made), limit=15)

    def load(self, delivery_id: str) -> Lease | None:
        try:
            lease = self._patiently("load", partial(self._load, delivery_id))
        except exc.DBAPIError as error:
            if len(self._unloadable) < _UNLOADABLE_IN_AN_OUTAGE:
                self._unloadable.add(delivery_id)
            if len(self._unloadable) < _UNLOADABLE_IN_AN_OUTAGE:
                raise
            self._progress.failed("load")
            raise Unavailable(f"No delivery can be loaded: {outage_reason(error)}") from None
        self._unloadable.clear()
        self._progress.succeeded("load")
        return lease

    def attempt(self, lease: Lease, is_unhurried: bool) -> tuple[Attempt, Recorded | None]:
        """Every step after the load."""
        services, delivery, attempt_id = self.services, lease.delivery, ids.new("att")
        with tracing.span("webhook attempt", SpanKind.CONSUMER, delivery.traceparent) as span:
            rendered = steps.render(delivery)
            message = steps.sign(rendered, attempt_id, services.vault)
            started = time.monotonic()
            outcome = steps.redact(self.destinations[delivery.kind].send(message), message)
            duration_ms = round((time.monotonic() - started) * 1000)
            decision = policy.decide(outcome, delivery.tries + 1, services.settings)
            attempt = Attempt(attempt_id, lease, outcome, duration_ms, decision)

            # The breaker counts failures in a row, so among failures a success must keep its place.
            if is_unhurried and outcome.is_success and delivery.failing_since is None:
                gevent.sleep(_RECORD_TICK - time.monotonic() % _RECORD_TICK)
            record = self._record_timeout if outcome.error_code == outcomes.TIMEOUT else self._record
            recorded = self._patiently("record", partial(record, attempt))
            reporting.report(services, attempt, recorded, span)
        return attempt, recorded

    def give_back(self, delivery_id: str, lease: Lease | None, *, is_fault: bool) -> float:
        return self._patiently(
            "record", partial(recording.give_back, self.services, delivery_id, lease, is_fault=is_fault)
        )

    def _patiently(self, name: str, step: Callable[[], T]) -> T:
        return self._progress.run(name, partial(_despite_outages, step))


def _despite_outages(step: Callable[[], T]) -> T:
    try:
        return step()  # The first try is spared the cost of setting up retries.
    except Unavailable:
        return _through_outages(step)()


def _customer_of(attempt: Attempt) -> str:
    return attempt.lease.delivery.customer_id
