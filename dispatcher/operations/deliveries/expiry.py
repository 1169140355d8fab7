"""When an endpoint's waiting deliveries will be cancelled because their retention ends, and the warning."""

import math
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from dispatcher.common import clock
from dispatcher.common.settings import Settings
from dispatcher.contract.environments import environment_of
from dispatcher.db import tables
from dispatcher.db.isolation import each_alone
from dispatcher.db.partitions import pruning
from dispatcher.db.rows import EndpointHealth
from dispatcher.db.statements import among, unindexed
from dispatcher.db.tables import deliveries, endpoints, events
from dispatcher.engine import alerts, customers, due_work, environments, notices, routing, schedule
from dispatcher.engine.alert_rules import expiry_warning
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries.deliveries import has_status

# The first waiting delivery is the oldest, unless a recovery has put older events behind it.
_LOOKED_AT = 2000
_RETENTION_STARTS = case(
    (events.c.deliver_at > events.c.created_at, events.c.deliver_at), else_=events.c.created_at
)


class Expiry(NamedTuple):
    """Of an endpoint's oldest waiting delivery."""

    waiting_since: datetime
    kept_for: timedelta
    not_before: datetime

    @property
    def at(self) -> datetime:
        return max(self.waiting_since + self.kept_for, self.not_before)

    @property
    def is_near(self) -> bool:
        return self.waiting_since + self.kept_for - expiry_warning(self.kept_for) <= clock.now()


def earliest(connection: Connection) -> datetime:
    """Migration 0013 sets this a week ahead, so that what was waiting then does not expire unannounced."""
    value = connection.scalar(select(tables.state.c.value).filter_by(name="nothing_expires_before"))
    return datetime.fromisoformat(value) if value else clock.EPOCH


def of_endpoint(connection: Connection, settings: Settings, endpoint_id: str) -> Expiry | None:
    return _find(connection, settings, endpoints.c.id == endpoint_id, _LOOKED_AT).get(endpoint_id)


def warn(services: Services) -> None:
    settings = services.settings
    has_recovered = unindexed(endpoints.c.customer_id.in_(select(tables.recoveries.c.customer_id)))
    with services.database.read() as connection:
        some = among(endpoints.c.id, _page_of_this_minute(_may_expire(connection, settings)))
        found = _find(connection, settings, some, 1)
        found |= _find(connection, settings, some & has_recovered, _LOOKED_AT)

    def warn_one(endpoint_id: str) -> None:
        services.database.transact(partial(_warn, settings, endpoint_id, found[endpoint_id]))

    each_alone(warn_one, [each for each in found if found[each].is_near], "endpoint_id")


def _may_expire(connection: Connection, settings: Settings) -> list[str]:
    """Those with deliveries that are due or wait for a retry. A scheduled one's retention has not begun."""
    has_failed = endpoints.c.last_failed_at > clock.after(-2 * settings.retry_cap)
    retrying = (
        connection.scalars(select(endpoints.c.id).where(each))
        for each in (has_failed, due_work.AWAITS_CONSUMER)
    )
    return sorted({*chain(*retrying, *due_work.pages(connection))})


def _page_of_this_minute(endpoint_ids: list[str]) -> list[str]:
    """A warning comes days ahead, so after a wide outage the endpoints can take turns."""
    pages = math.ceil(len(endpoint_ids) / due_work.PAGE) or 1
    return endpoint_ids[int(clock.now().timestamp() // 60) % pages :: pages]


def _find(
    connection: Connection, settings: Settings, which: ColumnElement[bool], most: int
) -> dict[str, Expiry]:
    # No joins, for the reason that engine/due_work.py gives. Only a row with the key 0 needs its event.
    start = select(_RETENTION_STARTS).where(events.c.id == deliveries.c.event_id).scalar_subquery()
    first = (
        select(start.label("start"), func.nullif(deliveries.c.partition_key, 0).label("key"))
        .select_from(deliveries)
        .where(deliveries.c.endpoint_id == endpoints.c.id, has_status("pending"))
        .order_by(deliveries.c.id)
        .limit(most)
        .correlate(endpoints)
        .subquery()
    )
    # The first may be a scheduled event, and then those behind it have been due for longer.
    times = (
        select(func.min(first.c.start)).scalar_subquery().label("start"),
        select(func.max(first.c.key)).scalar_subquery().label("key"),
        schedule.EARLIEST_DUE.label("due_at"),
    )
    retention = (
        select(each).where(tables.customers.c.id == endpoints.c.customer_id).label(each.name)
        for each in tables.customers.c["retention_days", "payload_retention_days"]
    )
    theirs = select(*endpoints.c["id", "customer_id"], *times, *retention)
    not_before, every = earliest(connection), environments.read_all(connection)
    with pruning.within(connection):
        rows = connection.execute(theirs.where(which, endpoints.c.status.in_(["active", "paused"])))
    return {
        row.id: Expiry(
            min(filter(None, (row.start, row.key and clock.from_microseconds(-row.key), row.due_at))),
            timedelta(
                days=customers.retention(settings, row, every.get(environment_of(row.customer_id))).payloads
            ),
            clock.EPOCH if row.key else not_before,  # A delivery with a key was made after that migration.
        )
        for row in rows
        if (row.start or row.key) and row.due_at
    }


def _warn(settings: Settings, endpoint_id: str, expiry: Expiry, connection: Connection) -> None:
    """One warning stands for all the deliveries that are waiting when it is given."""
    warned_at = endpoints.c.expiry_warned_at
    noting = endpoints.update().where(
        endpoints.c.id == endpoint_id, warned_at.is_(None) | (warned_at < expiry.waiting_since)
    )
    noting = noting.values({warned_at: clock.now()}).returning(*EndpointHealth.columns())
    if endpoint := EndpointHealth.first(connection, noting):
        alerts.note_expiry(connection, settings, endpoint, expiry.at)
        routing.store(
            connection, notices.about_endpoint("endpoint.deliveries_expiring", endpoint, expires_at=expiry.at)
        )
