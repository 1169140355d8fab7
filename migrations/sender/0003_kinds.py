"""An endpoint's kind, an index that any URL fits into, and the table of who may run on which revision."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("webhook_endpoints", sa.Column("kind", sa.Text(), nullable=False, server_default="http"))
    op.drop_index("webhook_endpoints_by_url")
    op.create_index("webhook_endpoints_by_url", "webhook_endpoints", [sa.text("substr(url, 1, 500)")])
    compatibility = op.create_table(
        "webhook_dispatcher_compatibility",
        sa.Column("revision", Key, nullable=False),
        sa.Column("oldest", Key, nullable=False),
        sa.PrimaryKeyConstraint("revision", name="webhook_dispatcher_compatibility_pkey"),
    )
    op.bulk_insert(compatibility, [{"revision": revision, "oldest": down_revision}])
