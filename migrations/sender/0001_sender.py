"""Customers, keys, endpoints, events, deliveries and attempts."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import owner, partial_index

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "webhook_audit_log",
        sa.Column("id", Key, nullable=False),
        sa.Column("actor", Key, nullable=False),
        sa.Column("action", Key, nullable=False),
        sa.Column("customer_id", Key),
        sa.Column("target", Key),
        sa.Column("before", Json),
        sa.Column("after", Json),
        sa.PrimaryKeyConstraint("id", name="webhook_audit_log_pkey"),
    )
    op.create_index("webhook_audit_log_by_customer", "webhook_audit_log", ["customer_id", "id"])
    op.create_index("webhook_audit_log_by_target", "webhook_audit_log", ["target", "id"])
    op.create_table(
        "webhook_customers",
        sa.Column("id", Key, nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_customers_pkey"),
    )
    op.create_index("webhook_customers_by_time", "webhook_customers", ["created_at", "id"])
    op.create_table(
        "webhook_event_types",
        sa.Column("name", Key, nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("schema", sa.LargeBinary()),
        sa.Column("example", sa.LargeBinary()),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.Column("updated_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="webhook_event_types_pkey"),
    )
    op.create_table(
        "webhook_metrics",
        sa.Column("name", Key, nullable=False),
        sa.Column("labels", Key, nullable=False),
        sa.Column("part", Key, nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "labels", "part", name="webhook_metrics_pkey"),
    )
    op.create_table(
        "webhook_state",
        sa.Column("name", Key, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="webhook_state_pkey"),
    )
    op.create_table(
        "webhook_traffic",
        sa.Column("endpoint_id", Key, nullable=False),
        sa.Column("minute", sa.Integer(), nullable=False),
        sa.Column("succeeded", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("duration_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("endpoint_id", "minute", name="webhook_traffic_pkey"),
    )
    op.create_index("webhook_traffic_by_minute", "webhook_traffic", ["minute"])
    op.create_table(
        "webhook_api_keys",
        sa.Column("id", Key, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("customer_id", Key),
        sa.Column("digest", Key, nullable=False),
        sa.Column("hint", sa.Text(), nullable=False),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.Column("revoked_at", Timestamp()),
        sa.CheckConstraint(
            "(scope = 'customer') = (customer_id IS NOT NULL)", name="webhook_api_keys_scope_check"
        ),
        owner("webhook_api_keys", "customer_id", "webhook_customers"),
        sa.PrimaryKeyConstraint("id", name="webhook_api_keys_pkey"),
        sa.UniqueConstraint("digest", name="webhook_api_keys_digest_key"),
    )
    op.create_table(
        "webhook_endpoints",
        sa.Column("id", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("idempotency_key", Key),
        sa.Column("url", Key, nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("event_types", Json),
        sa.Column("filter", Json),
        sa.Column("rate_limit", sa.Double()),
        sa.Column("max_concurrency", sa.Integer(), nullable=False),
        sa.Column("ordered", sa.Boolean(), nullable=False),
        sa.Column("retry_client_errors", sa.Boolean(), nullable=False),
        sa.Column("body_format", sa.Text(), nullable=False),
        sa.Column("credentials", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("status_since", Timestamp(), nullable=False),
        sa.Column("disabled_reason", sa.Text()),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("last_position", sa.BigInteger(), nullable=False),
        sa.Column("failing_since", Timestamp()),
        sa.Column("last_failed_at", Timestamp()),
        sa.Column("failing_paused_seconds", sa.Double(), nullable=False),
        sa.Column("failing_announced", sa.Boolean(), nullable=False),
        sa.Column("failed_deliveries", Json, nullable=False),
        sa.Column("failed_probes", sa.Integer()),
        sa.Column("last_error", sa.Text()),
        sa.Column("hold_reason", sa.Text()),
        sa.Column("held_until", Timestamp()),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.Column("updated_at", Timestamp(), nullable=False),
        sa.CheckConstraint(
            "status IN ('active', 'paused', 'disabled', 'deleted')", name="webhook_endpoints_status_check"
        ),
        owner("webhook_endpoints", "customer_id", "webhook_customers"),
        sa.PrimaryKeyConstraint("id", name="webhook_endpoints_pkey"),
        sa.UniqueConstraint(
            "customer_id", "idempotency_key", name="webhook_endpoints_customer_id_idempotency_key_key"
        ),
    )
    op.create_index("webhook_endpoints_by_url", "webhook_endpoints", ["url"])
    partial_index("webhook_endpoints", "failing", ["failing_since"], "failing_since IS NOT NULL")
    op.create_table(
        "webhook_events",
        sa.Column("id", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("type", Key, nullable=False),
        sa.Column("idempotency_key", Key),
        sa.Column("timestamp", sa.Text(), nullable=False),
        sa.Column("references", Json),
        sa.Column("test", sa.Boolean(), nullable=False),
        sa.Column("passed_over", Json),
        sa.Column("correlation_id", sa.Text()),
        sa.Column("traceparent", sa.Text()),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.Column("erased_at", Timestamp()),
        sa.Column("data", sa.LargeBinary()),
        owner("webhook_events", "customer_id", "webhook_customers"),
        sa.PrimaryKeyConstraint("id", name="webhook_events_pkey"),
    )
    op.create_index("webhook_events_by_customer", "webhook_events", ["customer_id", "created_at", "id"])
    partial_index(
        "webhook_events",
        "by_key",
        ["idempotency_key", "customer_id"],
        "idempotency_key IS NOT NULL",
        unique=True,
    )
    op.create_index("webhook_events_by_time", "webhook_events", ["created_at", "id"])
    op.create_index("webhook_events_by_type", "webhook_events", ["type", "created_at", "id"])
    op.create_table(
        "webhook_deliveries",
        sa.Column("id", Key, nullable=False),
        sa.Column("event_id", Key, nullable=False),
        sa.Column("endpoint_id", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("type", Key, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("status", Key, nullable=False),
        sa.Column("cause", Key),
        sa.Column("next_attempt_at", Timestamp()),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("tries", sa.Integer(), server_default="0", nullable=False),
        sa.Column("attempt_count", sa.Integer(), server_default="0", nullable=False),
        sa.Column("fault_count", sa.Integer(), server_default="0", nullable=False),
        sa.Column("interruption_count", sa.Integer(), server_default="0", nullable=False),
        sa.Column("resent", sa.Boolean(), nullable=False),
        sa.Column("erased", sa.Boolean(), nullable=False),
        sa.Column("lease_id", sa.Text()),
        sa.Column("lease_until", Timestamp()),
        sa.Column("last_attempt_at", Timestamp()),
        sa.Column("last_status_code", sa.Integer()),
        sa.Column("last_duration_ms", sa.Integer()),
        sa.Column("last_error", sa.Text()),
        sa.Column("finished_at", Timestamp()),
        sa.CheckConstraint(
            "status = 'succeeded' OR (status = 'pending') = (next_attempt_at IS NOT NULL)",
            name="webhook_deliveries_schedule_check",
        ),
        sa.CheckConstraint(
            "status IN ('pending', 'succeeded', 'failed', 'skipped', 'cancelled')",
            name="webhook_deliveries_status_check",
        ),
        owner("webhook_deliveries", "endpoint_id", "webhook_endpoints"),
        owner("webhook_deliveries", "event_id", "webhook_events"),
        sa.PrimaryKeyConstraint("id", name="webhook_deliveries_pkey"),
        sa.UniqueConstraint("event_id", "endpoint_id", name="webhook_deliveries_event_id_endpoint_id_key"),
    )
    op.create_index("webhook_deliveries_by_customer", "webhook_deliveries", ["customer_id", "id"])
    partial_index(
        "webhook_deliveries", "by_customer_status", ["customer_id", "status", "id"], "status <> 'succeeded'"
    )
    op.create_index("webhook_deliveries_by_endpoint", "webhook_deliveries", ["endpoint_id", "id"])
    partial_index(
        "webhook_deliveries", "by_endpoint_status", ["endpoint_id", "status", "id"], "status <> 'succeeded'"
    )
    partial_index("webhook_deliveries", "by_status", ["status", "id"], "status <> 'succeeded'")
    op.create_index("webhook_deliveries_by_type", "webhook_deliveries", ["type", "id"])
    partial_index(
        "webhook_deliveries",
        "due",
        ["endpoint_id", "next_attempt_at", "position"],
        "next_attempt_at IS NOT NULL",
    )
    partial_index(
        "webhook_deliveries", "in_line", ["endpoint_id", "position", "id"], "next_attempt_at IS NOT NULL"
    )
    op.create_table(
        "webhook_event_references",
        sa.Column("event_id", Key, nullable=False),
        sa.Column("reference", Key, nullable=False),
        sa.Column("created_at", Timestamp(), nullable=False),
        owner("webhook_event_references", "event_id", "webhook_events"),
        sa.PrimaryKeyConstraint("event_id", "reference", name="webhook_event_references_pkey"),
    )
    op.create_index(
        "webhook_event_references_by_value",
        "webhook_event_references",
        ["reference", "created_at", "event_id"],
    )
    op.create_table(
        "webhook_recoveries",
        sa.Column("id", Key, nullable=False),
        sa.Column("endpoint_id", Key),
        sa.Column("customer_id", Key),
        sa.Column("cause", sa.Text()),
        sa.Column("since", Timestamp(), nullable=False),
        sa.Column("until", Timestamp(), nullable=False),
        sa.Column("types", Json),
        sa.Column("stages", Json, nullable=False),
        sa.Column("cursor", Json),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("done", sa.Integer(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("finished_at", Timestamp()),
        owner("webhook_recoveries", "endpoint_id", "webhook_endpoints"),
        sa.PrimaryKeyConstraint("id", name="webhook_recoveries_pkey"),
    )
    op.create_index("webhook_recoveries_by_endpoint", "webhook_recoveries", ["endpoint_id", "id"])
    partial_index("webhook_recoveries", "running", ["id"], "finished_at IS NULL")
    op.create_table(
        "webhook_attempts",
        sa.Column("id", Key, nullable=False),
        sa.Column("delivery_id", Key, nullable=False),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("request_headers", Json, nullable=False),
        sa.Column("duration_ms", sa.Integer(), nullable=False),
        sa.Column("status_code", sa.Integer()),
        sa.Column("error_code", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column("response_headers", Json),
        sa.Column("response_truncated", sa.Boolean(), nullable=False),
        sa.Column("response_body", sa.Text()),
        owner("webhook_attempts", "delivery_id", "webhook_deliveries"),
        sa.PrimaryKeyConstraint("id", name="webhook_attempts_pkey"),
    )
    op.create_index("webhook_attempts_by_delivery", "webhook_attempts", ["delivery_id"])

    if op.get_bind().dialect.name == "postgresql":
        # Deliveries are a queue as well as a log. Free space lets a lease be written without touching
        # any index, and vacuuming by a fixed count keeps the small indexes small however long the log is.
        op.execute(
            "ALTER TABLE webhook_deliveries SET (fillfactor = 50,"
            " autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 100000)"
        )
