"""Polling and batches."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import index_where_set

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("webhook_endpoints", sa.Column("batch", Json))
    op.add_column("webhook_endpoints", sa.Column("poll_digest", Key))
    op.add_column("webhook_endpoints", sa.Column("polled_at", Timestamp()))
    op.add_column("webhook_endpoints", sa.Column("paced_until", Timestamp()))
    index_where_set("webhook_endpoints", "poll_digest", unique=True)
    op.add_column("webhook_attempts", sa.Column("batch_size", sa.Integer()))
