"""Finds what is due, stopped or failed endpoints, and a customer's recoveries, without reading the rest."""

import sqlalchemy as sa
from alembic import op

from dispatcher.migrations.schema import index_where_set, partial_index

revision = "0018"
down_revision = "0017"

_DUE_AT = "coalesce(next_attempt_at, next_attempt_at)"


def upgrade() -> None:
    partial_index("webhook_deliveries", "by_due_at", [sa.text(_DUE_AT)], f"{_DUE_AT} IS NOT NULL")
    partial_index("webhook_endpoints", "not_active", ["status", "status_since"], "status <> 'active'")
    partial_index("webhook_endpoints", "polled", ["id"], "kind = 'poll'")
    index_where_set("webhook_endpoints", "last_failed_at")
    op.create_index("webhook_recoveries_by_customer", "webhook_recoveries", ["customer_id", "id"])
