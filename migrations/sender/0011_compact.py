"""A smaller log: packed request headers, events' indexes without their ids, and fuller pages."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("webhook_attempts", sa.Column("packed_headers", sa.LargeBinary()))
    for old, new, columns in (
        ("by_time", "in_time", ["created_at"]),
        ("by_customer", "of_customer", ["customer_id", "created_at"]),
        ("by_type", "of_type", ["type", "created_at"]),
    ):
        op.drop_index(f"webhook_events_{old}", "webhook_events")
        op.create_index(f"webhook_events_{new}", "webhook_events", columns)
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE webhook_deliveries SET (fillfactor = 75)")
