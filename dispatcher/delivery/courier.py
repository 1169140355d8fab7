"""The send path: load → render → sign → send → record."""

import time
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

import gevent
import tenacity
from opentelemetry.trace import SpanKind

from dispatcher.base import ids, tracing
from dispatcher.base.errors import Unavailable
from dispatcher.core import lifecycle
from dispatcher.core.lifecycle import Attempt, Lease
from dispatcher.delivery import recording, reporting, steps
from dispatcher.delivery.progress import Progress
from dispatcher.delivery.recording import Recorded
from dispatcher.destinations.kinds import Destinations
from dispatcher.rules import outcomes, policy
from dispatcher.services import Services
from dispatcher.store.batcher import Batcher

P = ParamSpec("P")
T = TypeVar("T")

# Results that wait for the same tick share a commit, which matters most at a moderate load.
_RECORD_TICK = 0.1

# A result is kept until the database is back, so our outage costs neither an attempt nor a duplicate.
_through_outages = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    wait=tenacity.wait_exponential_jitter(initial=0.05, max=1, jitter=0.1),
)


class Courier:
    """All the jobs of one worker share it, so concurrent loads share a statement and records a commit."""

    def __init__(self, services: Services, progress: Progress) -> None:
        def patiently(name: str, step: Callable[P, T]) -> Callable[P, T]:
            return progress.watch(name, _through_outages(step))

        self.services = services
        self.destinations = Destinations(services.settings)
        take = partial(lifecycle.take, services.database, services.settings.lease)
        record = patiently("record", partial(recording.record, services))
        self.load = Batcher(patiently("load", take), gather=gevent.sleep)
        self.give_back = patiently("record", partial(recording.give_back, services))
        self._record = Batcher(record, gather=gevent.sleep)
        # Apart and in small batches, so that a wave of them does not hold healthy endpoints' slots.
        self._record_timeout = Batcher(record, limit=15, gather=gevent.sleep)

    def attempt(self, lease: Lease, is_unhurried: bool) -> tuple[Attempt, Recorded | None]:
        """Every step after the load."""
        services, delivery, attempt_id = self.services, lease.delivery, ids.new("att")
        with tracing.span("webhook attempt", SpanKind.CONSUMER, delivery.traceparent) as span:
            rendered = steps.render(delivery)
            message = steps.sign(rendered, attempt_id, services.vault)
            started = time.monotonic()
            outcome = self.destinations[delivery.kind].send(message)
            duration_ms = round((time.monotonic() - started) * 1000)
            decision = policy.decide(outcome, delivery.tries + 1, services.settings)
            attempt = Attempt(attempt_id, lease, outcome, duration_ms, decision)

            # The breaker counts failures in a row, so among failures a success must keep its place.
            if is_unhurried and outcome.is_success and delivery.failing_since is None:
                gevent.sleep(_RECORD_TICK - time.monotonic() % _RECORD_TICK)
            record = self._record_timeout if outcome.error_code == outcomes.TIMEOUT else self._record
            recorded = record(attempt)
            reporting.report(services, attempt, recorded, span)
        return attempt, recorded
