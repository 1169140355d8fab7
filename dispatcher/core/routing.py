"""Decides which endpoints get an event, and writes the event with its deliveries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, and_, bindparam, or_

from dispatcher.base import clock, ids, pacing, tracing
from dispatcher.core import customers, interests, lifecycle, sending
from dispatcher.core.lifecycle import Route
from dispatcher.queues.endpoint_queues import WINDOW, Offer, Window
from dispatcher.rules.filters import Payload
from dispatcher.store.columns import Timestamp
from dispatcher.store.rows import EXISTING_ENDPOINT, Subscriber
from dispatcher.store.statements import among, insert_many
from dispatcher.store.tables import endpoints, event_references, events
from dispatcher.views import Event

# Large writes go in statements of about this many rows, between which other requests get their turns.
_ROWS_AT_ONCE = 200
_BYTES_A_ROW = 2048

# Nothing decides when this endpoint's next delivery may go, so a new one need not wait for the relay.
_IS_UNRESTRAINED = and_(
    ~endpoints.c.ordered,
    *(column.is_(None) for column in endpoints.c["rate_limit", "failed_probes"]),
    or_(endpoints.c.held_until.is_(None), endpoints.c.held_until <= bindparam("now", type_=Timestamp())),
    ~sending.IS_PAUSED,
)


class _Subscription(Subscriber, frozen=True):
    computed = {**Subscriber.computed, "is_unrestrained": _IS_UNRESTRAINED}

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

    @property
    def weight(self) -> float:
        """The work of storing it, in rows."""
        return 1 + len(self.data) / _BYTES_A_ROW + len(self.event.references)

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


class Audience:
    """The endpoints of some customers, as one transaction saw them."""

    def __init__(self, connection: Connection, customer_ids: set[str]) -> None:
        self._endpoints: dict[str, list[_Subscription]] = {each: [] for each in customer_ids}
        if customer_ids:
            for endpoint in _Subscription.all(
                connection, _SUBSCRIPTIONS, {"customers": customer_ids, "now": clock.now()}
            ):
                self._endpoints[endpoint.customer_id].append(endpoint)

    def of(self, customer_id: str) -> list[_Subscription]:
        return self._endpoints[customer_id]

    def weight(self, customer_id: str) -> float:
        """The most work that routing one of their events can be, in rows."""
        found = [interests.known(endpoint) for endpoint in self.of(customer_id)]
        if found.count(None) > interests.READ_AT_ONCE:
            return math.inf
        return sum(1 + (len(each.tests) / 20 if each else 1) for each in found)


def store(connection: Connection, drafts: Sequence[Draft], audience: Audience | None = None) -> Offer:
    """Returns what to offer the queues once the transaction has committed."""
    customer_ids = {draft.event.customer for draft in drafts}
    audience = audience or Audience(connection, customer_ids)
    made_at = min((draft.event.created_at for draft in drafts), default=None)
    customers.ensure(connection, [each for each in customer_ids if not audience.of(each)], made_at)
    interest_of = interests.of(
        connection, (endpoint for each in customer_ids for endpoint in audience.of(each))
    )

    routes: list[tuple[_Subscription, Draft]] = []
    for some in pacing.chunks(((draft, draft.weight) for draft in drafts), _ROWS_AT_ONCE):
        event_rows = []
        for draft in pacing.paced(some):
            passed_over, payload = {}, Payload(draft.data)
            for endpoint in audience.of(draft.event.customer):
                if draft.only_to not in (None, endpoint.id):
                    continue
                if not draft.only_to and (
                    reason := interest_of[endpoint.id].reason_to_pass_over(draft.event.type, payload)
                ):
                    passed_over[endpoint.id] = reason
                else:
                    routes.append((endpoint, draft))
            event_rows.append(_event_row(draft, passed_over))
        insert_many(connection, events, event_rows)
        insert_many(connection, event_references, [row for draft in some for row in _reference_rows(draft)])
    delivery_ids = lifecycle.create(
        connection, [draft.to(endpoint) for endpoint, draft in pacing.paced(routes)]
    )
    return _offer(routes, delivery_ids)


def _offer(routes: Sequence[tuple[_Subscription, Draft]], delivery_ids: list[str]) -> Offer:
    windows: dict[str, Window] = {}
    wakes = set()
    for (endpoint, draft), delivery_id in pacing.paced(zip(routes, delivery_ids, strict=True)):
        if endpoint.status != "active" or endpoint.id in wakes:
            continue
        if endpoint.id not in windows:
            windows[endpoint.id] = Window(
                endpoint=endpoint.id,
                customer=endpoint.customer_id,
                version=endpoint.version,
                interval=0,
                concurrency=endpoint.max_concurrency,
                due=[],
            )
        windows[endpoint.id].due.append((delivery_id, len(draft.data)))
        if not endpoint.is_unrestrained or len(windows[endpoint.id].due) >= WINDOW:
            wakes.add(windows.pop(endpoint.id).endpoint)
    return Offer(list(windows.values()), list(wakes))


def _reference_rows(draft: Draft) -> list[dict[str, Any]]:
    event = draft.event
    return [
        {"event_id": event.id, "reference": each, "created_at": event.created_at} for each in event.references
    ]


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
