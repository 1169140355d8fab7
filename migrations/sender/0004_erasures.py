"""Erasures that finish in the background."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key, Timestamp

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "webhook_erasures",
        sa.Column("customer_id", Key, nullable=False),
        sa.Column("at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("customer_id", name="webhook_erasures_pkey"),
    )
