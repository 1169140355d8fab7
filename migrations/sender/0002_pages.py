"""Portal links, staff accounts, and the indexes behind the console's lists."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key, Timestamp
from dispatcher.migrations.schema import owner, partial_index

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "webhook_portal_links",
        sa.Column("digest", Key, nullable=False),
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("expires_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="webhook_portal_links_pkey"),
        owner("webhook_portal_links", "customer_id", "webhook_customers"),
    )
    op.create_index("webhook_portal_links_by_customer", "webhook_portal_links", ["customer_id"])
    op.create_index("webhook_portal_links_by_expiry", "webhook_portal_links", ["expires_at"])
    op.create_table(
        "webhook_staff_accounts",
        sa.Column("id", Key, nullable=False),
        sa.Column("email", Key, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("created_at", Timestamp(), nullable=False),
        sa.Column("signed_in_at", Timestamp()),
        sa.PrimaryKeyConstraint("id", name="webhook_staff_accounts_pkey"),
        sa.UniqueConstraint("email", name="webhook_staff_accounts_email_key"),
    )
    op.create_table(
        "webhook_staff_sessions",
        sa.Column("digest", Key, nullable=False),
        sa.Column("account_id", Key, nullable=False),
        sa.Column("expires_at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="webhook_staff_sessions_pkey"),
        owner("webhook_staff_sessions", "account_id", "webhook_staff_accounts"),
    )
    op.create_index("webhook_staff_sessions_by_account", "webhook_staff_sessions", ["account_id"])
    op.create_table(
        "webhook_sign_in_tries",
        sa.Column("id", Key, nullable=False),
        sa.Column("email", Key, nullable=False),
        sa.Column("address", Key, nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_sign_in_tries_pkey"),
    )
    op.create_index("webhook_sign_in_tries_by_email", "webhook_sign_in_tries", ["email"])
    op.create_index("webhook_sign_in_tries_by_address", "webhook_sign_in_tries", ["address"])

    op.create_index("webhook_audit_log_by_actor", "webhook_audit_log", ["actor", "id"])
    op.create_index("webhook_audit_log_by_action", "webhook_audit_log", ["action", "id"])
    partial_index("webhook_deliveries", "by_cause", ["status", "cause", "id"], "cause IS NOT NULL")
    if op.get_bind().dialect.name == "postgresql":
        # A cause all but implies its status. Taken as unrelated, they would seem to match almost nothing.
        op.execute(
            "CREATE STATISTICS webhook_deliveries_causes (mcv) ON status, cause FROM webhook_deliveries"
        )
