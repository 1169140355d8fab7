"""Polling and batches."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("webhook_endpoints", sa.Column("batch", Json))
    op.add_column("webhook_endpoints", sa.Column("poll_digest", Key))
    op.add_column("webhook_endpoints", sa.Column("polled_at", Timestamp()))
    op.add_column("webhook_endpoints", sa.Column("paced_until", Timestamp()))
    is_set = sa.text("poll_digest IS NOT NULL")
    op.create_index(
        "webhook_endpoints_by_poll_digest",
        "webhook_endpoints",
        ["poll_digest"],
        unique=True,
        sqlite_where=is_set,
        postgresql_where=is_set,
    )
    op.add_column("webhook_attempts", sa.Column("batch_size", sa.Integer()))
