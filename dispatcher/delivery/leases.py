"""Takes deliveries by compare-and-set in SQL, so that no two attempts of one are ever in flight."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, bindparam, case, func, or_, select

from dispatcher.base import clock, ids
from dispatcher.core import sending
from dispatcher.delivery.relay import FIRST_IN_LINE
from dispatcher.services import Services
from dispatcher.store.columns import Timestamp
from dispatcher.store.statements import among
from dispatcher.store.tables import deliveries, endpoints, events

_now = bindparam("now", type_=Timestamp())

# Fetched by id and materialized first, so that no estimate can make the planner start from the log.
_claimed = (
    select(
        *deliveries.c["id", "event_id", "endpoint_id", "customer_id", "type", "trigger", "actor"],
        *deliveries.c["tries", "attempt_count", "next_attempt_at", "lease_until"],
    )
    .where(among(deliveries.c.id, "deliveries"))
    .with_for_update(key_share=True, skip_locked=True)
    .cte("claimed")
    .prefix_with("MATERIALIZED")
)
# Everything that could have changed since the job was queued is checked again here.
_TAKEABLE = (
    select(
        *(column for column in _claimed.c if column.name not in ("next_attempt_at", "lease_until")),
        *endpoints.c["url", "credentials", "body_format", "ordered", "retry_client_errors"],
        *endpoints.c["failing_since", "failed_probes"],
        *events.c["timestamp", "test", "correlation_id", "traceparent", "created_at", "data"],
    )
    .join_from(_claimed, endpoints, endpoints.c.id == _claimed.c.endpoint_id)
    .join(events, events.c.id == _claimed.c.event_id)
    .where(
        _claimed.c.next_attempt_at <= _now,
        or_(_claimed.c.lease_until.is_(None), _claimed.c.lease_until <= _now),
        endpoints.c.status == "active",
        or_(endpoints.c.held_until.is_(None), endpoints.c.held_until <= _now),
        or_(~endpoints.c.ordered, _claimed.c.id == FIRST_IN_LINE),
        ~sending.IS_PAUSED,
    )
)
_TAKE = deliveries.update().values(
    lease_id=bindparam("lease"),
    lease_until=bindparam("until"),
    resent=False,
    # A lease that is still there ran out: its worker died or froze, perhaps after sending.
    interruption_count=deliveries.c.interruption_count + case((deliveries.c.lease_id.is_(None), 0), else_=1),
)
_TAKE_BY_ID = _TAKE.where(among(deliveries.c.id, "deliveries"))
# PostgreSQL can do both in one statement, which saves three round trips on the way to every request.
_takeable = _TAKEABLE.cte("takeable")
_its_ids = func.array(select(_takeable.c.id).scalar_subquery())
_FIND_AND_TAKE = select(_takeable).add_cte(_TAKE.where(deliveries.c.id == func.any(_its_ids)).cte("taken"))


@dataclass(slots=True)
class Lease:
    """`row` has all that an attempt needs of the delivery, its endpoint and its event."""

    id: str
    until: datetime
    row: Row[Any]


def take(services: Services, delivery_ids: Sequence[str]) -> list[Lease | None]:
    """None for a delivery that is no longer due, or that another worker has."""
    database = services.database
    with database.write() if database.is_sqlite else database.read() as connection:
        # Only now, since waiting for SQLite's lock may have taken seconds.
        lease_id, until = ids.new("lease"), clock.after(services.settings.lease)
        values = {"deliveries": delivery_ids, "now": clock.now(), "lease": lease_id, "until": until}
        found = connection.execute(_TAKEABLE if database.is_sqlite else _FIND_AND_TAKE, values)
        rows = {row.id: row for row in found}
        if database.is_sqlite:
            connection.execute(_TAKE_BY_ID, {"deliveries": rows, "lease": lease_id, "until": until})
    # Popped, so that of two jobs for one delivery only the first has it.
    return [Lease(lease_id, until, rows.pop(each)) if each in rows else None for each in delivery_ids]


def renew(services: Services, leases: Sequence[Lease]) -> None:
    still_ours = (
        select(deliveries.c.id)
        .where(
            among(deliveries.c.id, [lease.row.id for lease in leases]),
            among(deliveries.c.lease_id, {lease.id for lease in leases}),
        )
        .with_for_update(key_share=True, skip_locked=True)
    )
    until = clock.after(services.settings.lease)
    with services.database.write() as connection:
        renewed = set(connection.scalars(still_ours))
        connection.execute(
            deliveries.update().where(among(deliveries.c.id, renewed)).values(lease_until=until)
        )
    for lease in leases:
        if lease.row.id in renewed:
            lease.until = until
