"""Single sign-on, invitations, keys that expire, shorter retention, and e-mail."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import add_columns, index_where_set, owner, partial_index

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    add_columns("webhook_api_keys", expires_at=Timestamp(), last_used_at=Timestamp())
    add_columns("webhook_staff_accounts", issuer=Key, subject=Key)
    add_columns("webhook_staff_sessions", method=sa.Text(), ip=sa.Text())
    add_columns(
        "webhook_customers",
        alert_emails=Json,
        retention_days=sa.Double(),
        payload_retention_days=sa.Double(),
        payloads_swept_to=Timestamp(),
    )
    partial_index(
        "webhook_staff_accounts", "by_subject", ["subject", "issuer"], "subject IS NOT NULL", unique=True
    )
    index_where_set("webhook_customers", "retention_days")
    index_where_set("webhook_customers", "payload_retention_days")
    op.create_table(
        "webhook_staff_links",
        sa.Column("digest", Key, nullable=False),
        sa.Column("account_id", Key, nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("expires_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="webhook_staff_links_pkey"),
        owner("webhook_staff_links", "account_id", "webhook_staff_accounts"),
    )
    op.create_table(
        "webhook_spared_payloads",
        sa.Column("event_id", Key, nullable=False),
        sa.Column("due_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("event_id", name="webhook_spared_payloads_pkey"),
    )
    op.create_index("webhook_spared_payloads_by_due_at", "webhook_spared_payloads", ["due_at"])
    op.create_table(
        "webhook_alerts",
        sa.Column("endpoint_id", Key, nullable=False),
        sa.Column("topic", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("state", Json, nullable=False),
        sa.Column("due_at", Timestamp()),
        sa.PrimaryKeyConstraint("endpoint_id", "topic", name="webhook_alerts_pkey"),
        owner("webhook_alerts", "endpoint_id", "webhook_endpoints"),
    )
    op.create_index("webhook_alerts_by_customer", "webhook_alerts", ["customer_id"])
    index_where_set("webhook_alerts", "due_at")
    op.create_table(
        "webhook_letters",
        sa.Column("id", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("address", Key, nullable=False),
        sa.Column("news", Json, nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_letters_pkey"),
        owner("webhook_letters", "customer_id", "webhook_customers"),
    )
    op.create_index("webhook_letters_by_customer", "webhook_letters", ["customer_id", "address", "id"])
