"""Uids, metadata, channels and schedules, and what else Svix's API keeps."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import add_columns, index_where_set, partial_index

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    add_columns(
        "webhook_customers",
        app_id=Key,
        uid=Key,
        metadata=Json,
        rate_limit=sa.Double(),
        updated_at=Timestamp(),
    )
    add_columns("webhook_endpoints", uid=Key, metadata=Json, channels=Json, customer_rate_limit=sa.Double())
    add_columns(
        "webhook_events",
        uid=Key,
        channels=Json,
        content_type=sa.Text(),
        deliver_at=Timestamp(),
        erase_at=Timestamp(),
    )
    add_columns("webhook_deliveries", deliver_at=Timestamp())
    add_columns("webhook_event_types", group=sa.Text(), feature_flags=Json, versions=sa.LargeBinary())
    add_columns("webhook_portal_links", session=sa.Text(), feature_flags=Json)
    prefix = sa.Column("header_prefix", sa.Text(), nullable=False, server_default="webhook")
    op.add_column("webhook_endpoints", prefix)
    for name, default in (("enforced", sa.true()), ("archived", sa.false()), ("deprecated", sa.false())):
        op.add_column(
            "webhook_event_types", sa.Column(name, sa.Boolean(), nullable=False, server_default=default)
        )
    index_where_set("webhook_customers", "app_id", unique=True)
    index_where_set("webhook_customers", "uid", unique=True)
    for table in ("webhook_endpoints", "webhook_events"):
        key = sa.text("((uid || ' ') || customer_id)")
        partial_index(table, "by_uid", [key], "uid IS NOT NULL", unique=True)
    index_where_set("webhook_events", "erase_at")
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
