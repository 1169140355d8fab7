"""Resources' versions are compared exactly."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("webhook_inbox_resources", sa.Column("remainder", sa.Double()))
