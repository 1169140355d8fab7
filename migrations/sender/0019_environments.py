"""Environments, payload versions, and the endpoints of integration keys. All that is stored is `live`."""

import sqlalchemy as sa
from alembic import op

from dispatcher.common import clock
from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import add_columns, index_where_set, owner, partial_index

revision = "0019"
down_revision = "0018"

_LISTED_BY = {
    "webhook_customers": ["created_at", "id"],
    "webhook_endpoints": ["id"],
    "webhook_events": ["created_at"],
    "webhook_deliveries": ["id"],
    "webhook_recoveries": ["id"],
    "webhook_audit_log": ["id"],
}


def upgrade() -> None:
    _environments()
    _keys()
    _versions()


def _environments() -> None:
    environments = op.create_table(
        "webhook_environments",
        sa.Column("name", Key, nullable=False),
        sa.Column("retention_days", sa.Double()),
        sa.Column("alerts", sa.Boolean(), nullable=False),
        sa.Column("created_at", Timestamp, nullable=False),
        sa.Column("deleted_at", Timestamp),
        sa.PrimaryKeyConstraint("name", name="webhook_environments_pkey"),
    )
    op.bulk_insert(environments, [{"name": "live", "alerts": True, "created_at": clock.now()}])
    for table, order in _LISTED_BY.items():
        add_columns(table, environment=Key)
        partial_index(table, "by_environment", ["environment", *order], "environment IS NOT NULL")
    with op.batch_alter_table("webhook_event_types") as catalog:
        catalog.add_column(sa.Column("environment", Key, nullable=False, server_default="live"))
        catalog.drop_constraint("webhook_event_types_pkey", type_="primary")
        catalog.create_primary_key("webhook_event_types_pkey", ["environment", "name"])


def _keys() -> None:
    with op.batch_alter_table("webhook_api_keys") as keys:
        keys.add_column(sa.Column("environment", Key, nullable=False, server_default="live"))
        name = op.f("webhook_api_keys_scope_check")
        keys.drop_constraint(name, type_="check")
        keys.create_check_constraint(
            name, "(scope IN ('customer', 'integration')) = (customer_id IS NOT NULL)"
        )
    op.execute("UPDATE webhook_api_keys SET environment = '*' WHERE scope IN ('admin', 'metrics')")
    index_where_set("webhook_api_keys", "customer_id")
    add_columns("webhook_endpoints", integration=Key)
    index_where_set("webhook_endpoints", "integration")


def _versions() -> None:
    op.alter_column("webhook_event_types", "versions", new_column_name="svix_schemas")
    add_columns("webhook_event_types", versions=sa.LargeBinary(), labels=Json)
    add_columns("webhook_customers", version=Key)
    add_columns("webhook_endpoints", payload_version=Key)
    add_columns("webhook_events", labels=Json)
    add_columns("webhook_deliveries", version=Key)
    op.create_table(
        "webhook_event_versions",
        sa.Column("id", Key, nullable=False),
        sa.Column("event_id", Key, nullable=False),
        sa.Column("version", Key, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_event_versions_pkey"),
        sa.UniqueConstraint("event_id", "version", name="webhook_event_versions_event_id_version_key"),
        owner("webhook_event_versions", "event_id", "webhook_events"),
    )
