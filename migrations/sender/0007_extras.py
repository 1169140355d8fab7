"""OAuth2 tokens, transformed requests, and a fence that keeps older workers from such endpoints."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key, Timestamp
from dispatcher.migrations.schema import index_where_set, owner

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("webhook_endpoints", sa.Column("hold_ends_at", Timestamp()))
    op.execute("UPDATE webhook_endpoints SET hold_ends_at = held_until WHERE held_until IS NOT NULL")
    op.add_column("webhook_endpoints", sa.Column("warn_at", Timestamp()))
    index_where_set("webhook_endpoints", "warn_at")
    op.add_column("webhook_attempts", sa.Column("method", sa.Text()))
    op.add_column("webhook_attempts", sa.Column("request_body", sa.LargeBinary()))
    op.create_table(
        "webhook_grants",
        sa.Column("id", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("tokens", sa.Text()),
        sa.Column("lease_until", Timestamp()),
        sa.PrimaryKeyConstraint("id", name="webhook_grants_pkey"),
        owner("webhook_grants", "customer_id", "webhook_customers"),
    )
    op.create_index("webhook_grants_by_customer", "webhook_grants", ["customer_id"])
