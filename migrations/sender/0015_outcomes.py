"""What recoveries need to follow every delivery that they counted, and the cause of an endpoint's trouble."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key, Timestamp

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "webhook_past_states",
        sa.Column("delivery_id", Key, nullable=False),
        sa.Column("until", Timestamp, nullable=False),
        sa.Column("since", Timestamp, nullable=False),
        sa.Column("status", Key, nullable=False),
        sa.Column("cause", Key),
        sa.Column("replay", Key),
    )
    op.create_index("webhook_past_states_by_delivery", "webhook_past_states", ["delivery_id"])
    op.create_index("webhook_past_states_by_end", "webhook_past_states", ["until"])
    op.add_column("webhook_endpoints", sa.Column("last_cause", sa.Text()))
    op.add_column(
        "webhook_recovered", sa.Column("is_done", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.add_column(
        "webhook_recoveries", sa.Column("collected", sa.Integer(), nullable=False, server_default="0")
    )
    op.execute("UPDATE webhook_recoveries SET collected = done")
    # The stages have other numbers now. One that starts again passes over what it has sent.
    op.execute(
        "UPDATE webhook_recoveries SET stage = 0, cursor = NULL"
        " WHERE finished_at IS NULL AND (stage > 0 OR CAST(cursor AS text) LIKE '[%')"
    )
