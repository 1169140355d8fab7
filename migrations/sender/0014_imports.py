"""What imports from Svix have brought here."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "webhook_imports",
        sa.Column("id", Key, nullable=False),
        sa.Column("account", Key, nullable=False),
        sa.Column("customer_id", Key),
        sa.Column("state", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_imports_pkey"),
    )
    op.create_index("webhook_imports_by_customer", "webhook_imports", ["customer_id"])
    # Up to this entry, the import was the only command that changed customers, endpoints or event types.
    op.execute(
        "INSERT INTO webhook_state (name, value)"
        " SELECT 'audit_entry_before_imports', id FROM webhook_audit_log ORDER BY id DESC LIMIT 1"
    )
