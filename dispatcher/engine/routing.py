"""Decides which endpoints get an event, and writes the event with its deliveries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, or_, select

from dispatcher.common import clock, ids, pacing, tracing
from dispatcher.contract.inputs import EVENT_OPTIONS
from dispatcher.db.columns import Timestamp
from dispatcher.db.rows import EXISTING_ENDPOINT, POLL, RATE_LIMIT, Subscriber
from dispatcher.db.statements import Rows, among, insert_many, stamp
from dispatcher.db.tables import endpoints, event_references, events
from dispatcher.engine import customers, endpoint_filters, lifecycle, sending
from dispatcher.engine.filters import Payload
from dispatcher.engine.states import Route
from dispatcher.queues.endpoint_queues import WINDOW, Offer, Window
from dispatcher.views import Event

# Large writes go in statements of about this many rows, between which other requests get their turns.
_ROWS_AT_ONCE = 200
_BYTES_A_ROW = 2048

# Nothing decides when this endpoint's next delivery may go, so a new one need not wait for the relay.
_IS_UNRESTRAINED = and_(
    ~endpoints.c.ordered,
    endpoints.c.batch.is_(None),
    RATE_LIMIT.is_(None),
    endpoints.c.failed_probes.is_(None),
    or_(endpoints.c.held_until.is_(None), endpoints.c.held_until <= bindparam("now", type_=Timestamp())),
    ~sending.IS_PAUSED,
)


_STAMP = stamp(*Subscriber.columns(), _IS_UNRESTRAINED)
_THEIRS = among(endpoints.c.customer_id, "customers"), EXISTING_ENDPOINT


class Subscription(Subscriber, frozen=True):
    computed = {**Subscriber.computed, "is_unrestrained": _IS_UNRESTRAINED, "stamp": _STAMP}

    is_unrestrained: bool
    stamp: str


_SUBSCRIPTIONS = Subscription.select().where(*_THEIRS)
STAMPS = select(_STAMP).where(*_THEIRS)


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
    id_prefix: str = "evt",
    **options: Any,
) -> Event:
    our_id = ids.new(id_prefix)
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
        **options,
    )


class Subscribers(dict[str, list[Subscription]]):
    """The endpoints of some customers, as one statement saw them."""

    @classmethod
    def read(cls, connection: Connection, customer_ids: set[str]) -> "Subscribers":
        audience = cls({each: [] for each in customer_ids})
        if customer_ids:
            values = {"customers": customer_ids, "now": clock.now()}
            for endpoint in Subscription.all(connection, _SUBSCRIPTIONS, values):
                audience[endpoint.customer_id].append(endpoint)
        return audience

    def weight(self, customer_id: str) -> float:
        """The most work that routing one of their events can be, in rows."""
        found = [endpoint_filters.known(endpoint) for endpoint in self[customer_id]]
        if found.count(None) > endpoint_filters.READ_AT_ONCE:
            return math.inf
        return sum(1 + (len(each.tests) / 20 if each else 1) for each in found)


class _Router:
    """Gives the rows of events, and gathers which endpoint gets which."""

    def __init__(self, connection: Connection, audience: Subscribers, customer_ids: set[str]) -> None:
        self._audience = audience
        self._interest_of = endpoint_filters.of(
            connection, (one for each in customer_ids for one in audience[each])
        )
        self.pairs: list[tuple[Subscription, Draft]] = []

    def rows_of(self, drafts: Sequence[Draft]) -> dict[Table, Rows]:
        return {
            events: [_event_row(draft, self._route(draft)) for draft in pacing.paced(drafts)],
            event_references: [row for draft in drafts for row in _reference_rows(draft)],
        }

    def routes(self) -> list[Route]:
        return [draft.to(endpoint) for endpoint, draft in pacing.paced(self.pairs)]

    def _route(self, draft: Draft) -> dict[str, str]:
        """Returns why each other endpoint was passed over."""
        passed_over, payload = {}, Payload(draft.data)
        for endpoint in self._audience[draft.event.customer]:
            if draft.only_to not in (None, endpoint.id):
                continue
            passes_over = self._interest_of[endpoint.id].reason_to_pass_over
            if not draft.only_to and (reason := passes_over(endpoint.customer_id, draft.event, payload)):
                passed_over[endpoint.id] = reason
            else:
                self.pairs.append((endpoint, draft))
        return passed_over


def store(connection: Connection, drafts: Sequence[Draft], audience: Subscribers | None = None) -> Offer:
    """Returns what to offer the queues once the transaction has committed."""
    if not drafts:
        return Offer([], [], [])
    customer_ids = {draft.event.customer for draft in drafts}
    audience = audience or Subscribers.read(connection, customer_ids)
    made_at = min(draft.event.created_at for draft in drafts)
    customers.ensure(connection, [each for each in customer_ids if not audience[each]], made_at)
    router = _Router(connection, audience, customer_ids)
    for some in pacing.chunks(((draft, draft.weight) for draft in drafts), _ROWS_AT_ONCE):
        for table, rows in router.rows_of(some).items():
            insert_many(connection, table, rows)
    return _offer(router.pairs, lifecycle.create(connection, router.routes()))


def store_at_once(
    connection: Connection,
    drafts: Sequence[Draft],
    audience: Subscribers,
    only_if: ColumnElement[bool],
    values: Mapping[str, Any],
) -> Offer | None:
    """`store` in one statement, for customers who exist and have no ordered endpoint."""
    router = _Router(connection, audience, set(audience))
    rows = router.rows_of(drafts)
    delivery_ids = lifecycle.create_with(connection, router.routes(), rows, only_if, values)
    return None if delivery_ids is None else _offer(router.pairs, delivery_ids)


def _offer(routes: Sequence[tuple[Subscription, Draft]], delivery_ids: list[str]) -> Offer:
    windows: dict[str, Window] = {}
    wakes, polled = set(), set()
    for (endpoint, draft), delivery_id in pacing.paced(zip(routes, delivery_ids, strict=True)):
        if endpoint.status != "active" or endpoint.id in wakes:
            continue
        if endpoint.kind == POLL:
            polled.add(endpoint.id)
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
        if not endpoint.is_unrestrained or draft.event.deliver_at or len(windows[endpoint.id].due) >= WINDOW:
            wakes.add(windows.pop(endpoint.id).endpoint)
    return Offer(list(windows.values()), list(wakes), list(polled))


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
        **{name: getattr(event, name) for name in EVENT_OPTIONS},
    }
