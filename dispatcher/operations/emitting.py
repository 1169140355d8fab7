"""Accepts events: each is committed with its deliveries before the caller hears of it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection

from dispatcher.base.errors import Problem
from dispatcher.base.pacing import paced
from dispatcher.contract import documents
from dispatcher.contract.idempotency import Ledger
from dispatcher.contract.inputs import NewEvent
from dispatcher.core import routing
from dispatcher.core.access import Actor, not_erased
from dispatcher.core.routing import Draft
from dispatcher.operations import catalog
from dispatcher.operations.events import view_event
from dispatcher.queues.endpoint_queues import Offer
from dispatcher.rules import schemas
from dispatcher.services import Services
from dispatcher.store.lanes import LIGHT, Heavy, Lanes
from dispatcher.store.rows import EventRow
from dispatcher.store.statements import among
from dispatcher.store.tables import events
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


class Emitter:
    """Concurrent callers share one transaction, and so one sync, unless one would hold up the rest."""

    def __init__(self, services: Services, gather: Callable[[], object] = lambda: None) -> None:
        self._services = services
        self._lanes = Lanes(
            self._commit,
            owner=attrgetter("owner"),
            weigh=attrgetter("weight"),
            limit=2 * LIGHT,
            gather=gather,
        )

    def emit(self, actor: Actor, event: NewEvent, correlation_id: str | None = None) -> Accepted:
        actor.require("emit")
        return self._lanes(_submission([event], [_draft(event, correlation_id)], is_batch=False))[0]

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
        storing = partial(_store, submissions, is_shared)
        outcomes, offer = self._services.database.transact(storing, impatient=is_shared)
        self._services.queues.offer(offer)
        accepted = [each.is_new for outcome in outcomes if isinstance(outcome, list) for each in outcome]
        self._services.meter.count("dispatcher_events", sum(accepted), result="accepted")
        self._services.meter.count("dispatcher_events", len(accepted) - sum(accepted), result="duplicate")
        return outcomes


def _draft(new: NewEvent, correlation_id: str | None) -> Draft:
    new.check()
    event = routing.new_event(
        new.customer_id,
        new.type,
        event_id=new.id,
        idempotency_key=new.idempotency_key,
        timestamp=new.timestamp,
        references=new.references or (),
    )
    return Draft(event, bytes(new.data), correlation_id)


def _submission(given: Sequence[NewEvent], drafts: list[Draft], *, is_batch: bool) -> _Submission:
    weights: defaultdict[str, float] = defaultdict(float)
    for draft in drafts:
        weights[draft.event.customer] += draft.weight
    owner = max(weights, key=weights.__getitem__, default="")
    return _Submission(given, drafts, is_batch, frozenset(weights), owner, sum(weights.values()))


def _store(
    submissions: list[_Submission], is_shared: bool, connection: Connection
) -> tuple[list[list[Accepted] | Exception], Offer]:
    audience = routing.Audience(connection, {customer for each in submissions for customer in each.customers})
    heavy = _too_heavy_to_share(submissions, audience) if is_shared else set()
    submitted = [event for each in submissions if each.owner not in heavy for event in each.events]
    known = _earlier_events(connection, submitted)
    schema_of = catalog.schemas_of(connection, {event.type for event in submitted})
    outcomes: list[list[Accepted] | Exception] = []
    fresh: list[Draft] = []
    for submission in submissions:
        if submission.owner in heavy:
            outcomes.append(Heavy())
            continue
        try:
            with known.all_or_nothing():
                accepted = _accept(submission, known, schema_of)
        except Problem as problem:
            outcomes.append(problem)
        else:
            outcomes.append(accepted)
            fresh += (draft for draft, each in zip(submission.drafts, accepted, strict=True) if each.is_new)
    return outcomes, routing.store(connection, fresh, audience)


def _too_heavy_to_share(submissions: list[_Submission], audience: routing.Audience) -> set[str]:
    """Only now is it known how many endpoints each event may go to."""
    routing_of = {customer: audience.weight(customer) for each in submissions for customer in each.customers}
    weights: defaultdict[str, float] = defaultdict(float)
    for each in submissions:
        weights[each.owner] += each.weight + sum(routing_of[draft.event.customer] for draft in each.drafts)
    return {owner for owner, weight in weights.items() if weight > LIGHT}


def _accept(submission: _Submission, known: Ledger[Event], schema_of: dict[str, bytes]) -> list[Accepted]:
    accepted = []
    for index, (new, draft) in enumerate(paced(zip(submission.events, submission.drafts, strict=True))):
        try:
            first = known.repeated_by(new)
            # A repeat is not checked: the schema may have changed since it was accepted.
            if first is None and (schema := schema_of.get(new.type)):
                schemas.check(schema, documents.parse_exactly(draft.data), new.type, "data")
        except Problem as problem:
            raise (problem.within(f"events[{index}]") if submission.is_batch else problem) from None
        if first is None:
            known.add(draft.event, draft.data)
        accepted.append(Accepted(first or draft.event, is_new=first is None))
    return accepted


def _earlier_events(connection: Connection, submitted: list[NewEvent]) -> Ledger[Event]:
    lookups = []
    if own_ids := [event.id for event in submitted if event.id]:
        lookups.append([among(events.c.id, own_ids)])
    if keyed := {event.idempotency_key: event for event in submitted if event.idempotency_key}:
        customer_ids = {event.customer_id for event in submitted if event.idempotency_key}
        # The concatenation keeps the planner off the customer's index, which holds their whole log.
        lookups.append(
            [among(events.c.idempotency_key, keyed), among(events.c.customer_id + "", customer_ids)]
        )
    known: Ledger[Event] = Ledger()
    for conditions in lookups:
        statement = EventRow.select().add_columns(not_erased(events)).where(*conditions)
        for *fields, is_kept in connection.execute(statement).all():
            row = EventRow(*fields)
            if is_kept:
                known.add(view_event(row), row.data)
            else:  # Its id and key are free again, though a worker has yet to remove it.
                connection.execute(events.delete().where(events.c.id == row.id))
    return known
