"""Usage counts, which start with all that the log holds. Workers sum them as they do any other change."""

from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from dispatcher.common import ids
from dispatcher.db.columns import Key, Timestamp

revision = "0020"
down_revision = "0019"

_COUNTS = ("events", "bytes", "deliveries", "attempts", "succeeded")
# An encrypted payload starts with this mark, and is this much longer.
_MARK, _ENCRYPTION_BYTES = b"\xff\x01\x00", 38

_events = sa.table(
    "webhook_events",
    *map(sa.column, ("id", "customer_id", "type", "data")),
    sa.column("test", sa.Boolean()),
    sa.column("created_at", Timestamp()),
)
_deliveries = sa.table("webhook_deliveries", *map(sa.column, ("id", "event_id", "size")))
_attempts = sa.table("webhook_attempts", *map(sa.column, ("id", "delivery_id", "error_code")))
_erasures = sa.table("webhook_erasures", *map(sa.column, ("customer_id", "at")))


def upgrade() -> None:
    changes = op.create_table(
        "webhook_usage_changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("type", Key, nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("accepted_at", Timestamp, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS),
        sa.PrimaryKeyConstraint("id", name="webhook_usage_changes_pkey"),
    )
    key: dict[str, Any] = {
        "environment": Key,
        "interval": Key,
        "grouped_by": Key,
        "period": sa.Integer(),
        "customer_id": Key,
        "type": Key,
    }
    op.create_table(
        "webhook_usage",
        *(sa.Column(name, kind, nullable=False) for name, kind in key.items()),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS),
        sa.PrimaryKeyConstraint(*key, name="webhook_usage_pkey"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "webhook_usage_by_customer", "webhook_usage", ["customer_id", "interval", "grouped_by", "period"]
    )

    events, deliveries, attempts = _events.c, _deliveries.c, _attempts.c
    is_encrypted = sa.func.substr(events.data, 1, len(_MARK), type_=sa.LargeBinary) == _MARK
    stored = sa.func.length(events.data) - sa.case((is_encrypted, _ENCRYPTION_BYTES), else_=0)
    # An erased payload's size is known only if it had a delivery.
    sent = sa.select(sa.func.max(deliveries.size)).where(deliveries.event_id == events.id).scalar_subquery()
    size = sa.func.sum(sa.func.coalesce(stored, sent, 0))
    _count(changes, _events, events.created_at, None, events=sa.func.count(), bytes=size)

    with_event = _deliveries.join(_events, events.id == deliveries.event_id)
    _count(changes, with_event, deliveries.id, "dlv", deliveries=sa.func.count())

    code = sa.func.coalesce(attempts.error_code, "")
    _count(
        changes,
        _attempts.join(with_event, deliveries.id == attempts.delivery_id),
        attempts.id,
        "att",
        attempts=sa.func.count(sa.case((code != "transformation_cancelled", 1))),
        succeeded=sa.func.count(sa.case((code == "", 1))),
    )


def _count(changes: sa.Table, source: Any, order: Any, prefix: str | None, **counts: Any) -> None:
    """A day at a time. `order` is a time, or an id with this `prefix`, which holds one."""
    connection, events = op.get_bind(), _events.c
    bound: Callable[[datetime], Any] = (
        (lambda moment: ids.floor(prefix, moment)) if prefix else (lambda at: at)
    )
    is_erased = sa.exists().where(
        _erasures.c.customer_id == events.customer_id, events.created_at < _erasures.c.at
    )
    earliest = sa.select(sa.func.min(order))
    first = connection.scalar(earliest)
    while first is not None:
        moment = ids.created_at(first) if prefix else first
        start = datetime.combine(moment.date(), time(), moment.tzinfo)
        end = bound(start + timedelta(days=1))
        day = sa.literal(int(f"{start:%Y%m%d}"), sa.Integer())
        amounts = (counts.get(name, sa.literal(0)) for name in _COUNTS)
        counted = (
            sa.select(events.customer_id, events.type, day, sa.func.max(events.created_at), *amounts)
            .select_from(source)
            .where(
                order >= bound(start), order < end, ~events.test, events.customer_id != "_system", ~is_erased
            )
            .group_by(events.customer_id, events.type)
        )
        connection.execute(changes.insert().from_select(changes.c.keys()[1:], counted))
        first = connection.scalar(earliest.where(order >= end))
