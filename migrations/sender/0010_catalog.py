"""Hidden event types, and the successors of deprecated ones."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column(
        "webhook_event_types", sa.Column("hidden", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("webhook_event_types", sa.Column("successor", Key))
