"""Portal links, staff accounts, and the indexes behind the console's lists."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key, Timestamp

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
        sa.ForeignKeyConstraint(
            ["customer_id"],
            ["webhook_customers.id"],
            name="webhook_portal_links_customer_id_fkey",
            ondelete="CASCADE",
        ),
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
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["webhook_staff_accounts.id"],
            name="webhook_staff_sessions_account_id_fkey",
            ondelete="CASCADE",
        ),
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
    has_cause = sa.text("cause IS NOT NULL")
    op.create_index(
        "webhook_deliveries_by_cause",
        "webhook_deliveries",
        ["status", "cause", "id"],
        sqlite_where=has_cause,
        postgresql_where=has_cause,
    )
    if op.get_bind().dialect.name == "postgresql":
        # A cause all but implies its status. Taken as unrelated, they would seem to match almost nothing.
        op.execute(
            "CREATE STATISTICS webhook_deliveries_causes (mcv) ON status, cause FROM webhook_deliveries"
        )
