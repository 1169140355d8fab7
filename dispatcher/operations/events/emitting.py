"""Accepts events: each is committed with its deliveries before the caller hears of it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection

from dispatcher.common.errors import Problem
from dispatcher.common.pacing import paced
from dispatcher.contract.idempotency import IdempotencyIndex
from dispatcher.contract.inputs import NewEvent
from dispatcher.db.lanes import LIGHT, Heavy, Lanes
from dispatcher.engine import routing
from dispatcher.engine.access import Actor
from dispatcher.engine.routing import Draft, Subscribers
from dispatcher.engine.services import Services
from dispatcher.operations.catalog.type_checks import EventChecks
from dispatcher.operations.events import duplicates
from dispatcher.operations.events.emit_memory import IS_UNCHANGED, Memory
from dispatcher.queues.endpoint_queues import Offer
from dispatcher.views import Event


class Accepted(NamedTuple):
    event: Event
    is_new: bool


class _Submission(NamedTuple):
    """One caller's events, which are stored all together or not at all."""

    events: Sequence[NewEvent]
    drafts: list[Draft]
    is_batch: bool
    customers: frozenset[str]
    # The customer with most of its weight, so that adding others to a batch buys no further lane.
    owner: str
    weight: float


_Stored = tuple[list[list[Accepted] | Exception], Offer]


class Emitter:
    """Concurrent callers share one transaction, and so one sync, unless one would hold up the rest."""

    def __init__(self, services: Services, gather: Callable[[], object] = lambda: None) -> None:
        self._services = services
        self._memory = Memory()
        self._lanes = Lanes(
            self._commit,
            owner=attrgetter("owner"),
            weigh=attrgetter("weight"),
            limit=2 * LIGHT,
            gather=gather,
        )

    def emit(
        self, actor: Actor, event: NewEvent, correlation_id: str | None = None, id_prefix: str = "evt"
    ) -> Accepted:
        actor.require("emit")
        return self._lanes(_submission([event], [_draft(event, correlation_id, id_prefix)], is_batch=False))[
            0
        ]

    def emit_batch(
        self, actor: Actor, batch: Sequence[NewEvent], correlation_id: str | None = None
    ) -> list[Accepted]:
        actor.require("emit")
        drafts = []
        for index, event in enumerate(paced(batch)):
            try:
                drafts.append(_draft(event, correlation_id))
            except Problem as problem:
                raise problem.within(f"events[{index}]") from None
        return self._lanes(_submission(batch, drafts, is_batch=True))

    def _commit(self, submissions: list[_Submission], *, is_shared: bool) -> list[list[Accepted] | Exception]:
        database, stored = self._services.database, None
        if is_shared and not database.is_sqlite:
            stored = self._store_from_memory(submissions)
        storing = partial(self._store, submissions, is_shared)
        outcomes, offer = stored or database.transact(storing, short_lock_timeout=is_shared)
        self._services.queues.offer(offer)
        accepted = [each.is_new for outcome in outcomes if isinstance(outcome, list) for each in outcome]
        self._services.metrics.count("dispatcher_events", sum(accepted), result="accepted")
        self._services.metrics.count("dispatcher_events", len(accepted) - sum(accepted), result="duplicate")
        return outcomes

    def _store(self, submissions: list[_Submission], is_shared: bool, connection: Connection) -> _Stored:
        audience = Subscribers.read(
            connection, {customer for each in submissions for customer in each.customers}
        )
        heavy = _too_heavy_to_share(submissions, audience) if is_shared else set()
        submitted = [event for each in submissions if each.owner not in heavy for event in each.events]
        known = duplicates.find(connection, submitted)
        checks = EventChecks.read(connection, {event.type for event in submitted})
        self._memory.note(audience, checks)
        check = partial(checks.check, connection, self._services.settings.strict_event_types)
        outcomes: list[list[Accepted] | Exception] = []
        for submission in submissions:
            try:
                with known.all_or_nothing():
                    outcomes.append(
                        Heavy() if submission.owner in heavy else _accept(submission, known, check)
                    )
            except Problem as problem:
                outcomes.append(problem)
        return outcomes, routing.store(connection, _fresh(submissions, outcomes), audience)

    def _store_from_memory(self, submissions: list[_Submission]) -> _Stored | None:
        """None where anything is unusual or has changed. Nothing is stored then, and `_store` decides."""
        submitted = [event for each in submissions for event in each.events]
        customer_ids = {customer for each in submissions for customer in each.customers}
        recalled = self._memory.recall(customer_ids, {event.type for event in submitted})
        if not (submitted and recalled) or _too_heavy_to_share(submissions, recalled.audience):
            return None

        def store(connection: Connection) -> _Stored | None:
            known: IdempotencyIndex[Event] = IdempotencyIndex()
            check = partial(recalled.checks.check, connection, self._services.settings.strict_event_types)
            try:
                outcomes: list[list[Accepted] | Exception] = [
                    _accept(each, known, check) for each in submissions
                ]
            except Problem:
                return None
            drafts, values = _fresh(submissions, outcomes), recalled.values_for(submitted)
            offer = routing.store_at_once(connection, drafts, recalled.audience, IS_UNCHANGED, values)
            return (outcomes, offer) if offer else None

        return self._services.database.try_once(store)


def _draft(new: NewEvent, correlation_id: str | None, id_prefix: str = "evt") -> Draft:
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


def _submission(given: Sequence[NewEvent], drafts: list[Draft], *, is_batch: bool) -> _Submission:
    weights: defaultdict[str, float] = defaultdict(float)
    for draft in drafts:
        weights[draft.event.customer] += draft.weight
    owner = max(weights, key=weights.__getitem__, default="")
    return _Submission(given, drafts, is_batch, frozenset(weights), owner, sum(weights.values()))


def _too_heavy_to_share(submissions: list[_Submission], audience: Subscribers) -> set[str]:
    """Only now is it known how many endpoints each event may go to."""
    routing_of = {customer: audience.weight(customer) for each in submissions for customer in each.customers}
    weights: defaultdict[str, float] = defaultdict(float)
    for each in submissions:
        weights[each.owner] += each.weight + sum(routing_of[draft.event.customer] for draft in each.drafts)
    return {owner for owner, weight in weights.items() if weight > LIGHT}


def _accept(
    submission: _Submission, known: IdempotencyIndex[Event], check: Callable[[str, bytes], None]
) -> list[Accepted]:
    accepted = []
    for index, (new, draft) in enumerate(paced(zip(submission.events, submission.drafts, strict=True))):
        try:
            first = known.repeated_by(new)
            # A repeat is not checked: the catalog may have changed since it was accepted.
            if first is None:
                check(new.type, draft.data)
        except Problem as problem:
            raise (problem.within(f"events[{index}]") if submission.is_batch else problem) from None
        if first is None:
            known.add(draft.event, draft.data)
        accepted.append(Accepted(first or draft.event, is_new=first is None))
    return accepted


def _fresh(submissions: list[_Submission], outcomes: list[list[Accepted] | Exception]) -> list[Draft]:
    return [
        draft
        for submission, outcome in zip(submissions, outcomes, strict=True)
        if isinstance(outcome, list)
        for draft, each in zip(submission.drafts, outcome, strict=True)
        if each.is_new
    ]
