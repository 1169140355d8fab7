"""Which events an endpoint wants. Its types and filter may be 1 MiB, so each version is compiled once.

That cache is for the benchmark row `filters`.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from cachetools import LRUCache
from sqlalchemy import Connection, Text, cast, select

from dispatcher.common import pacing
from dispatcher.common.patterns import Patterns
from dispatcher.contract.environments import is_system
from dispatcher.contract.versions import shape_for
from dispatcher.db.rows import Loaded, Subscriber
from dispatcher.db.statements import among
from dispatcher.db.tables import endpoints
from dispatcher.engine import filters
from dispatcher.engine.filters import Payload
from dispatcher.views import Event

T = TypeVar("T")

NOT_SUBSCRIBED = "not_subscribed"
OTHER_CHANNEL = "other_channel"
FILTERED = "filtered:"

_READ_AT_ONCE = 3
_BYTES_AT_ONCE = 4 << 20
# By size, not by count, since one compiled filter can be a thousand times as large as another.
_KEPT_BYTES = 128 << 20
_STORED = select(
    *endpoints.c["id", "updated_at", "event_types", "channels"], cast(endpoints.c.filter, Text)
).where(among(endpoints.c.id, "endpoints"))


class EndpointFilter:
    def __init__(
        self,
        event_types: list[str] | None = None,
        channels: list[str] | None = None,
        stored_filter: str | None = None,
    ) -> None:
        self._types = None if event_types is None else Patterns(event_types)
        self._channels = frozenset(channels or ())
        self.tests = filters.compiled(stored_filter or "[]")
        self.size = (
            1000
            + 400 * (len(event_types or ()) + len(self._channels))
            + sum(test.size for test in self.tests)
        )

    def reason_to_pass_over(
        self, customer_id: str, event: Event | Loaded, payload: Payload | None
    ) -> str | None:
        """Without a `payload`, only the types and channels decide."""
        if self._types is not None and event.type not in self._types:
            return NOT_SUBSCRIBED
        # Our own notices come in two shapes, and those on a channel go only where they were asked for.
        is_by_channel = self._channels or (event.channels and is_system(customer_id))
        if is_by_channel and self._channels.isdisjoint(event.channels or ()):
            return OTHER_CHANNEL
        for test in self.tests:
            if payload and not test.holds(payload):
                return FILTERED + test.path
        return None

    def chunks(self, sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
        """As many deliveries as can be loaded at once. Only a filter needs their payloads."""
        return pacing.chunks(((each, size if self.tests else 0) for each, size in sized), _BYTES_AT_ONCE)

    def unwanted(self, waiting: Iterable[Loaded]) -> list[Loaded]:
        """A test goes to its endpoint whatever that wants, and a payload that no key opens fails later."""
        return [
            each
            for each in pacing.paced(waiting)
            if not each.test
            and isinstance(each.data, bytes)
            and self.reason_to_pass_over(each.customer_id, each, _if_present_shape(each))
        ]


def _if_present_shape(delivery: Loaded) -> Payload | None:
    """A filter that was rewritten for a new version must not cancel what still waits in the old one."""
    is_present = delivery.version == shape_for(delivery.payload_version, delivery.labels)
    return Payload(delivery.data) if is_present else None


_EVERYTHING = EndpointFilter()
_cache: LRUCache[tuple[str, datetime], EndpointFilter] = LRUCache(_KEPT_BYTES, lambda compiled: compiled.size)
_lock = threading.Lock()


def cached(endpoint: Subscriber) -> EndpointFilter | None:
    """The key holds the time of the last change, so no process routes by older settings."""
    if not endpoint.is_selective:
        return _EVERYTHING
    with _lock:
        return _cache.get((endpoint.id, endpoint.updated_at))


def of(connection: Connection, subscribers: Iterable[Subscriber]) -> dict[str, EndpointFilter]:
    found, missing = {}, []
    for endpoint in subscribers:
        if compiled := cached(endpoint):
            found[endpoint.id] = compiled
        else:
            missing.append(endpoint.id)
    for some in pacing.chunks(((each, 1) for each in missing), _READ_AT_ONCE):
        found |= _read(connection, some)
    return found


def no_longer_wanted(connection: Connection, waiting: Iterable[Loaded]) -> list[Loaded]:
    """Of one endpoint's deliveries, those that its present event types, channels or filter leave out."""
    if not (suspects := [each for each in waiting if each.may_be_unwanted]):
        return []
    endpoint_id = suspects[0].endpoint_id
    with _lock:
        compiled = _cache.get((endpoint_id, suspects[0].updated_at))
    return (compiled or _read(connection, [endpoint_id])[endpoint_id]).unwanted(suspects)


def _read(connection: Connection, endpoint_ids: Sequence[str]) -> dict[str, EndpointFilter]:
    found = dict.fromkeys(endpoint_ids, _EVERYTHING)  # For one whose customer has just been erased.
    for endpoint_id, updated_at, *stored in pacing.paced(
        connection.execute(_STORED, {"endpoints": endpoint_ids}).all()
    ):
        found[endpoint_id] = EndpointFilter(*stored)
        with _lock:
            _cache[endpoint_id, updated_at] = found[endpoint_id]
    return found
