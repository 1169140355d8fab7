"""Wrong passwords for the inbox page, and the table of who may run on which revision."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "webhook_inbox_sign_in_tries",
        sa.Column("id", Key, nullable=False),
        sa.Column("address", Key, nullable=False),
        sa.PrimaryKeyConstraint("id", name="webhook_inbox_sign_in_tries_pkey"),
    )
    op.create_index("webhook_inbox_sign_in_tries_by_address", "webhook_inbox_sign_in_tries", ["address"])
    compatibility = op.create_table(
        "webhook_receiver_compatibility",
        sa.Column("revision", Key, nullable=False),
        sa.Column("oldest", Key, nullable=False),
        sa.PrimaryKeyConstraint("revision", name="webhook_receiver_compatibility_pkey"),
    )
    op.bulk_insert(compatibility, [{"revision": revision, "oldest": down_revision}])
