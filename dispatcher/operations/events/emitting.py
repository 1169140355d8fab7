"""Accepts events: validate, commit them with their deliveries, and tell Redis."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from dispatcher.common.errors import Problem
from dispatcher.common.pacing import paced
from dispatcher.contract.idempotency import IdempotencyIndex
from dispatcher.contract.inputs import NewEvent
from dispatcher.db.fair_commit import MOST_ROWS_TO_SHARE, FairCommit, TooLargeToShare
from dispatcher.engine import routing
from dispatcher.engine.access import Actor
from dispatcher.engine.routing import Draft, Subscribers
from dispatcher.engine.services import Services
from dispatcher.operations.catalog.type_checks import EventChecks
from dispatcher.operations.events import duplicates
from dispatcher.queues.endpoint_queues import Offer
from dispatcher.views import Event


class Accepted(NamedTuple):
    event: Event
    is_new: bool


class _Request(NamedTuple):
    """One caller's events, which are stored all together or not at all."""

    events: Sequence[NewEvent]
    drafts: list[Draft]
    is_batch: bool

    def rows(self) -> float:
        """A batch shares no transaction, so that nobody sees its first events if a later one is rejected."""
        return math.inf if self.is_batch else self.drafts[0].rows


_Result = list[Accepted] | Exception


class Emitter:
    """Concurrent callers share one transaction, and so one sync to disk."""

    def __init__(self, services: Services, gather: Callable[[], object] = lambda: None) -> None:
        self._services = services
        self._transactions = FairCommit(self._commit, _Request.rows, gather)

    def emit(
        self, actor: Actor, event: NewEvent, correlation_id: str | None = None, id_prefix: str = "evt"
    ) -> Accepted:
        actor.require("emit")
        request = _Request([event], [_validate(event, correlation_id, id_prefix)], is_batch=False)
        [accepted] = self._transactions.commit(request, event.customer_id)  # It calls `_commit`.
        return accepted

    def emit_batch(
        self, actor: Actor, batch: Sequence[NewEvent], correlation_id: str | None = None
    ) -> list[Accepted]:
        actor.require("emit")
        drafts = []
        for index, event in enumerate(paced(batch)):
            try:
                drafts.append(_validate(event, correlation_id))
            except Problem as problem:
                raise problem.within(f"events[{index}]") from None
        request = _Request(batch, drafts, is_batch=True)
        return self._transactions.commit(request, batch[0].customer_id) if batch else []

    def _commit(self, requests: list[_Request], is_shared: bool) -> list[_Result]:
        services = self._services
        results, offer = services.database.transact(
            lambda connection: self._store(connection, requests, is_shared), short_lock_timeout=is_shared
        )
        services.queues.offer(offer)
        are_new = [each.is_new for result in results if isinstance(result, list) for each in result]
        services.metrics.count("dispatcher_events", are_new.count(True), result="accepted")
        services.metrics.count("dispatcher_events", are_new.count(False), result="duplicate")
        return results

    def _store(
        self, connection: Connection, requests: list[_Request], is_shared: bool
    ) -> tuple[list[_Result], Offer]:
        events = [event for request in requests for event in request.events]
        subscribers = Subscribers.read(connection, {event.customer_id for event in events})
        known = duplicates.find(connection, events)
        checks = EventChecks(connection, self._services.settings, {event.type for event in events})
        results: list[_Result] = []
        new_drafts: list[Draft] = []
        for request in requests:
            if is_shared and subscribers.rows_to_route(request.drafts) > MOST_ROWS_TO_SHARE:
                results.append(TooLargeToShare())
                continue
            try:
                accepted = _accept(request, known, checks)
            except Problem as problem:
                results.append(problem)
            else:
                results.append(accepted)
                new_drafts += (
                    draft for draft, each in zip(request.drafts, accepted, strict=True) if each.is_new
                )
        return results, routing.store(connection, new_drafts, subscribers)


def _validate(new: NewEvent, correlation_id: str | None, id_prefix: str = "evt") -> Draft:
    new.check()
    event = routing.new_event(
        new.customer_id,
        new.type,
        event_id=new.id,
        idempotency_key=new.idempotency_key,
        timestamp=new.timestamp,
        references=new.references or (),
        id_prefix=id_prefix,
        **new.options,
    )
    return Draft(event, bytes(new.data), correlation_id)


def _accept(request: _Request, known: IdempotencyIndex[Event], checks: EventChecks) -> list[Accepted]:
    """Recognises duplicates, and checks the other events against the catalog."""
    accepted = []
    for index, (new, draft) in enumerate(paced(zip(request.events, request.drafts, strict=True))):
        try:
            first = known.repeated_by(new)
            # A duplicate is not checked: the catalog may have changed since it was accepted.
            if first is None:
                checks.check(new.type, draft.data)
                known.add(draft.event, draft.data)
        except Problem as problem:
            raise (problem.within(f"events[{index}]") if request.is_batch else problem) from None
        accepted.append(Accepted(first or draft.event, is_new=first is None))
    return accepted
