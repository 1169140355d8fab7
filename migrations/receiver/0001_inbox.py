"""Create the receiver's inbox."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import partial_index

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "webhook_inbox_events",
        sa.Column("id", Key, nullable=False),
        sa.Column("source", Key, nullable=False),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("event_id", Key, nullable=False),
        sa.Column("delivery_id", sa.Text),
        sa.Column("type", Key, nullable=False),
        sa.Column("correlation_id", sa.Text, nullable=False),
        sa.Column("traceparent", sa.Text),
        sa.Column("status", Key, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("claimed_by", sa.Text),
        sa.Column("next_attempt_at", Timestamp),
        sa.Column("finished_at", Timestamp),
        sa.Column("last_error", sa.Text),
        sa.Column("headers", Json, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_inbox_events_pkey"),
        sa.UniqueConstraint(
            "event_id", "source", "tenant", name="webhook_inbox_events_event_id_source_tenant_key"
        ),
        sa.CheckConstraint(
            "status IN ('pending', 'processed', 'ignored', 'dead')", name="webhook_inbox_events_status_check"
        ),
        sa.CheckConstraint(
            "(status = 'pending') = (next_attempt_at IS NOT NULL)", name="webhook_inbox_events_schedule_check"
        ),
    )
    op.create_index("webhook_inbox_events_status", "webhook_inbox_events", ["status", "id"])
    partial_index("webhook_inbox_events", "due", ["next_attempt_at", "id"], "next_attempt_at IS NOT NULL")
    op.create_table(
        "webhook_inbox_resources",
        sa.Column("source", Key, nullable=False),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("resource", Key, nullable=False),
        sa.Column("version", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("source", "tenant", "resource", name="webhook_inbox_resources_pkey"),
    )
    op.create_table(
        "webhook_inbox_pauses",
        sa.Column("scope", Key, nullable=False),
        sa.Column("since", Timestamp, nullable=False),
        sa.PrimaryKeyConstraint("scope", name="webhook_inbox_pauses_pkey"),
    )
    op.create_table(
        "webhook_inbox_samples",
        sa.Column("name", Key, nullable=False),
        sa.Column("labels", Key, nullable=False),
        sa.Column("part", Key, nullable=False),
        sa.Column("value", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", "labels", "part", name="webhook_inbox_samples_pkey"),
    )
