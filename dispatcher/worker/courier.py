"""The send path: load, the steps of engine/send.py, and record."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import gevent
import tenacity
from opentelemetry.trace import INVALID_SPAN, SpanKind
from sqlalchemy import exc

from dispatcher.common import ids, pacing, tracing
from dispatcher.common.errors import Unavailable, outage_reason
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.lanes import Lanes
from dispatcher.destinations import credentials, outcomes
from dispatcher.destinations.outcomes import Response
from dispatcher.engine import batches, endpoint_filters, lifecycle, retry_policy
from dispatcher.engine.send import Sender
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt, Lease
from dispatcher.worker import reporting, results
from dispatcher.worker.progress import Progress
from dispatcher.worker.results import Recorded

T = TypeVar("T")

# Results that wait for the same tick share a commit, which matters most at a moderate load.
_RECORD_TICK = 0.1
# When this many different deliveries in a row cannot be loaded, the table is at fault and not their rows.
_UNLOADABLE_IN_AN_OUTAGE = 4
_ANSWER_KEPT_BY_COMPANIONS = 500
_COME_IN_WAVES = (outcomes.TIMEOUT, outcomes.TOKEN_ERROR)

# A result is kept until the database is back, so our outage costs neither an attempt nor a duplicate.
_through_outages = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    wait=tenacity.wait_exponential(multiplier=0.05, max=0.9) + tenacity.wait_random(0, 0.1),
)


class Courier:
    """All the jobs of one worker share it, so concurrent loads share a statement and records a commit."""

    def __init__(self, services: Services, progress: Progress) -> None:
        self.services = services
        self.sender = Sender(services)
        self._progress = progress
        self._unloadable: set[str] = set()
        self._load = GroupCommit(
            partial(lifecycle.take, services.database, services.settings.lease), gather=gevent.sleep
        )
        record = partial(results.record, services)
        lanes = partial(
            Lanes, owner=_customer_of, weigh=lambda each: each.batch_size or 1, gather=gevent.sleep
        )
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

    def cancel_unwanted(self, leases: Sequence[Lease]) -> set[str]:
        """Gives up those that their endpoint has unsubscribed from, and returns their deliveries' ids."""
        if not any(each.delivery.may_be_unwanted for each in leases):
            return set()
        with self.services.database.read() as connection:
            unwanted = endpoint_filters.no_longer_wanted(connection, [each.delivery for each in leases])
        given_up = {each.id for each in unwanted}
        if unwanted:
            with self.services.database.write() as connection:
                lifecycle.release(connection, [each for each in leases if each.delivery.id in given_up])
                lifecycle.cancel_unwanted(connection, unwanted)
        return given_up

    def fill_batch(self, lease: Lease) -> None:
        """A probe goes alone, so that an endpoint which is down costs only one delivery its tries."""
        delivery = lease.delivery
        if delivery.batch and delivery.failed_probes is None:
            most = delivery.batch["max_events"] - 1
            lease.companions = lifecycle.take_companions(self.services.database, lease, most)
            unwanted = self.cancel_unwanted(lease.companions)
            lease.companions = [each for each in lease.companions if each.delivery.id not in unwanted]

    def attempt(self, lease: Lease, is_unhurried: bool) -> tuple[Attempt, Recorded | None] | None:
        """Every step after the load. None for a batch that was too large, which uses no attempt."""
        services, delivery, attempt_id = self.services, lease.delivery, ids.new("att")
        with tracing.span("webhook attempt", SpanKind.CONSUMER, delivery.traceparent) as span:
            outgoing = (
                batches.as_one([each.delivery for each in (lease, *lease.companions)])
                if delivery.batch
                else delivery
            )
            sent = self.sender.send(
                outgoing, credentials.decrypt(services.encryptor, delivery.credentials), attempt_id
            )
            outcome = sent.outcome
            if outcome.too_large and lease.companions:
                self._patiently("record", partial(results.halve_batch, services, lease))
                return None
            decision = retry_policy.decide(outcome, delivery.tries + 1, services.settings)
            attempt = Attempt(attempt_id, lease, decision, *sent)
            if delivery.batch:
                attempt.batch_size = 1 + len(lease.companions)
                attempt.companions = self._shared_with_companions(attempt)

            # The breaker counts failures in a row, so among failures a success must keep its place.
            if is_unhurried and outcome.is_success and delivery.failing_since is None:
                gevent.sleep(_RECORD_TICK - time.monotonic() % _RECORD_TICK)
            record = self._record_timeout if outcome.error_code in _COME_IN_WAVES else self._record
            recorded = self._patiently("record", partial(record, attempt))
            for each in pacing.paced(attempt.companions):
                reporting.report(services, each, recorded.get(each.id), INVALID_SPAN)
            reporting.report(services, attempt, recorded.get(attempt_id), span)
        return attempt, recorded.get(attempt_id)

    def _shared_with_companions(self, first: Attempt) -> list[Attempt]:
        """Those with as many tries wait as long, and so go together again."""
        response, decisions = first.outcome.response, {first.lease.delivery.tries: first.decision}
        body = response.body and response.body[:_ANSWER_KEPT_BY_COMPANIONS]
        brief = Response(
            response.status_code, response.headers and {}, body, response.truncated or body != response.body
        )
        outcome, shared = replace(first.outcome, response=brief), []
        for number, lease in enumerate(first.lease.companions, 1):
            if (tries := lease.delivery.tries) not in decisions:
                decisions[tries] = retry_policy.decide(outcome, tries + 1, self.services.settings)
            shared.append(
                replace(
                    first,
                    id=batches.attempt_id(first.id, number),
                    lease=lease,
                    decision=decisions[tries],
                    outcome=outcome,
                )
            )
        return shared

    def give_back(self, delivery_id: str, lease: Lease | None, *, is_fault: bool) -> float:
        return self._patiently(
            "record", partial(results.give_back, self.services, delivery_id, lease, is_fault=is_fault)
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
