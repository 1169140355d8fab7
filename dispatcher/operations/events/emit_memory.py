"""What emits have read of customers and types, so that the next can be one statement on PostgreSQL.

Nothing here is trusted. That statement reads a stamp of each row again, and writes only if none differs.
"""

import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache
from sqlalchemy import Text, bindparam, exists, func, literal_column, select, union_all
from sqlalchemy.dialects.postgresql import aggregate_order_by

from dispatcher.common import clock
from dispatcher.contract.inputs import NewEvent
from dispatcher.db.statements import among
from dispatcher.db.tables import customers, erasures, events
from dispatcher.engine import routing
from dispatcher.engine.routing import Subscribers, Subscription
from dispatcher.operations.catalog import type_checks
from dispatcher.operations.catalog.type_checks import EventChecks, TypeRule
from dispatcher.operations.events import duplicates

_KEPT_ENDPOINTS = 30_000
_KEPT_SCHEMA_BYTES = 16 << 20

_found = union_all(
    routing.STAMPS,
    type_checks.STAMPS,
    select(customers.c.id).where(
        among(customers.c.id, "customers"), ~exists().where(erasures.c.customer_id == customers.c.id)
    ),
    # None of these is expected.
    *(select(events.c.id).where(condition) for condition in duplicates.CONDITIONS.values()),
).subquery()
_stamp = _found.c[0].collate("C")
IS_UNCHANGED = select(
    func.string_agg(_stamp, aggregate_order_by(literal_column("chr(10)"), _stamp))
).scalar_subquery() == bindparam("stamps", type_=Text)


class Recalled(NamedTuple):
    audience: Subscribers
    checks: EventChecks

    def values_for(self, submitted: Sequence[NewEvent]) -> dict[str, Any]:
        """The parameters of IS_UNCHANGED."""
        stamps = [endpoint.stamp for theirs in self.audience.values() for endpoint in theirs]
        stamps += [rule.stamp for rule in self.checks.values() if rule]
        return {
            "customers": self.audience,
            "types": self.checks,
            "now": clock.now(),
            "stamps": "\n".join(sorted([*stamps, *self.audience])),
            **duplicates.values_of(submitted),
        }


class Memory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._endpoints: LRUCache[str, list[Subscription]] = LRUCache(
            _KEPT_ENDPOINTS, lambda theirs: 1 + len(theirs)
        )
        self._rules: LRUCache[str, TypeRule | None] = LRUCache(
            _KEPT_SCHEMA_BYTES, lambda rule: 1000 + len((rule and rule.schema) or b"")
        )

    def note(self, audience: Subscribers, checks: EventChecks) -> None:
        with self._lock:
            self._endpoints.update(audience)
            self._rules.update(checks)

    def recall(self, customer_ids: Collection[str], types: Collection[str]) -> Recalled | None:
        """None also for a customer with an ordered endpoint, whose line must be locked first."""
        with self._lock:
            try:
                audience = Subscribers({each: self._endpoints[each] for each in customer_ids})
                checks = EventChecks({each: self._rules[each] for each in types})
            except KeyError:
                return None
        is_ordered = any(endpoint.ordered for theirs in audience.values() for endpoint in theirs)
        return None if is_ordered else Recalled(audience, checks)
