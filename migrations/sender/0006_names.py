"""Uids, metadata, channels and schedules, and what else Svix's API keeps."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp

revision = "0006"
down_revision = "0005"

_OPTIONAL: dict[str, dict[str, Any]] = {
    "customers": {
        "app_id": Key,
        "uid": Key,
        "metadata": Json,
        "rate_limit": sa.Double(),
        "updated_at": Timestamp(),
    },
    "endpoints": {"uid": Key, "metadata": Json, "channels": Json, "customer_rate_limit": sa.Double()},
    "events": {
        "uid": Key,
        "channels": Json,
        "content_type": sa.Text(),
        "deliver_at": Timestamp(),
        "erase_at": Timestamp(),
    },
    "deliveries": {"deliver_at": Timestamp()},
    "event_types": {"group": sa.Text(), "feature_flags": Json, "versions": sa.LargeBinary()},
    "portal_links": {"session": sa.Text(), "feature_flags": Json},
}


def upgrade() -> None:
    for table, columns in _OPTIONAL.items():
        for name, kind in columns.items():
            op.add_column(f"webhook_{table}", sa.Column(name, kind))
    prefix = sa.Column("header_prefix", sa.Text(), nullable=False, server_default="webhook")
    op.add_column("webhook_endpoints", prefix)
    for name, default in (("enforced", sa.true()), ("archived", sa.false()), ("deprecated", sa.false())):
        op.add_column(
            "webhook_event_types", sa.Column(name, sa.Boolean(), nullable=False, server_default=default)
        )
    _index_where_set("customers", "app_id")
    _index_where_set("customers", "uid")
    for table in ("endpoints", "events"):
        _index_where_set(table, "uid", sa.text("((uid || ' ') || customer_id)"))
    _index_where_set("events", "erase_at", unique=False)
    op.create_table(
        "webhook_answers",
        sa.Column("digest", Key, nullable=False),
        sa.Column("customer_id", Key),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.Column("answer", sa.Text()),
        sa.PrimaryKeyConstraint("digest", name="webhook_answers_pkey"),
    )
    op.create_index("webhook_answers_by_time", "webhook_answers", ["created_at"])
    op.create_index("webhook_answers_by_customer", "webhook_answers", ["customer_id"])


def _index_where_set(
    table: str, column: str, key: sa.TextClause | None = None, *, unique: bool = True
) -> None:
    is_set = sa.text(f"{column} IS NOT NULL")
    op.create_index(
        f"webhook_{table}_by_{column}",
        f"webhook_{table}",
        [column if key is None else key],
        unique=unique,
        sqlite_where=is_set,
        postgresql_where=is_set,
    )
