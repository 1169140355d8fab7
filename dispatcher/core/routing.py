"""Decides which endpoints get an event, and writes the event with its deliveries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, and_, bindparam, or_

from dispatcher.base import clock, ids, patterns, tracing
from dispatcher.contract.documents import parse_exactly
from dispatcher.core import customers, lifecycle, sending
from dispatcher.core.lifecycle import Route
from dispatcher.queues.endpoint_queues import Offer, Window
from dispatcher.rules import filters
from dispatcher.store.columns import Timestamp
from dispatcher.store.rows import EXISTING_ENDPOINT, Subscriber
from dispatcher.store.statements import among, insert_many
from dispatcher.store.tables import endpoints, event_references, events
from dispatcher.views import Event

NOT_SUBSCRIBED = "not_subscribed"
FILTERED = "filtered:"

# Nothing decides when this endpoint's next delivery may go, so a new one need not wait for the relay.
_IS_UNRESTRAINED = and_(
    ~endpoints.c.ordered,
    *(column.is_(None) for column in endpoints.c["rate_limit", "failed_probes"]),
    or_(endpoints.c.held_until.is_(None), endpoints.c.held_until <= bindparam("now", type_=Timestamp())),
    ~sending.IS_PAUSED,
)


class _Subscription(Subscriber, frozen=True):
    computed = {"is_unrestrained": _IS_UNRESTRAINED}

    is_unrestrained: bool


_SUBSCRIPTIONS = _Subscription.select().where(among(endpoints.c.customer_id, "customers"), EXISTING_ENDPOINT)


@dataclass
class Draft:
    """An event that is ready to be stored. With `only_to`, it is a test of that endpoint."""

    event: Event
    data: bytes
    correlation_id: str | None = None
    traceparent: str | None = field(default_factory=tracing.traceparent)
    only_to: str | None = None

    @cached_property
    def parsed(self) -> Any:
        return parse_exactly(self.data)

    def to(self, endpoint: Subscriber) -> Route:
        return Route(endpoint, self.event, len(self.data))


def new_event(
    customer: str,
    event_type: str,
    *,
    event_id: str | None = None,
    idempotency_key: str | None = None,
    timestamp: datetime | None = None,
    references: Sequence[str] = (),
    test: bool = False,
) -> Event:
    our_id = ids.new("evt")
    created_at = ids.created_at(our_id)
    return Event(
        id=event_id or our_id,
        customer=customer,
        type=event_type,
        timestamp=clock.rfc3339(timestamp or created_at),
        idempotency_key=idempotency_key,
        references=list(dict.fromkeys(references)),
        test=test,
        created_at=created_at,
        erased_at=None,
    )


def reason_to_pass_over(endpoint: Subscriber, draft: Draft) -> str | None:
    if not patterns.subscribed(endpoint.event_types, draft.event.type):
        return NOT_SUBSCRIBED
    if endpoint.filter and (path := filters.first_unmet(endpoint.filter, draft.parsed)):
        return FILTERED + path
    return None


def store(connection: Connection, drafts: Sequence[Draft]) -> Offer:
    """Returns what to offer the queues once the transaction has committed."""
    if not drafts:
        return Offer([], [])
    customer_ids = {draft.event.customer for draft in drafts}
    subscriptions = defaultdict(list)
    for endpoint in _Subscription.all(
        connection, _SUBSCRIPTIONS, {"customers": customer_ids, "now": clock.now()}
    ):
        subscriptions[endpoint.customer_id].append(endpoint)
    customers.ensure(connection, customer_ids - subscriptions.keys())

    event_rows, routes = [], []
    for draft in drafts:
        passed_over = {}
        for endpoint in subscriptions[draft.event.customer]:
            if draft.only_to not in (None, endpoint.id):
                continue
            if not draft.only_to and (reason := reason_to_pass_over(endpoint, draft)):
                passed_over[endpoint.id] = reason
            else:
                routes.append((endpoint, draft))
        event_rows.append(_event_row(draft, passed_over))

    insert_many(connection, events, event_rows)
    references = [
        {"event_id": draft.event.id, "reference": reference, "created_at": draft.event.created_at}
        for draft in drafts
        for reference in draft.event.references
    ]
    insert_many(connection, event_references, references)
    return _offer(routes, lifecycle.create(connection, [draft.to(endpoint) for endpoint, draft in routes]))


def _offer(routes: Sequence[tuple[_Subscription, Draft]], delivery_ids: list[str]) -> Offer:
    windows: dict[str, Window] = {}
    wakes = set()
    for (endpoint, draft), delivery_id in zip(routes, delivery_ids, strict=True):
        if endpoint.status != "active":
            continue
        if not endpoint.is_unrestrained:
            wakes.add(endpoint.id)
            continue
        if endpoint.id not in windows:
            windows[endpoint.id] = Window(
                endpoint=endpoint.id,
                version=endpoint.version,
                interval=0,
                concurrency=endpoint.max_concurrency,
                due=[],
            )
        windows[endpoint.id].due.append((delivery_id, len(draft.data)))
    return Offer(list(windows.values()), list(wakes))


def _event_row(draft: Draft, passed_over: dict[str, str]) -> dict[str, Any]:
    event = draft.event
    return {
        "id": event.id,
        "customer_id": event.customer,
        "type": event.type,
        "idempotency_key": event.idempotency_key,
        "timestamp": event.timestamp,
        "references": event.references or None,
        "test": event.test,
        "passed_over": passed_over or None,
        "correlation_id": draft.correlation_id,
        "traceparent": draft.traceparent,
        "created_at": event.created_at,
        "data": draft.data,
    }
