"""Recoveries of any selection and their outcomes, retried replays, and references found by their number."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations.schema import owner, partial_index

revision = "0005"
down_revision = "0004"

_NUMBER = "ltrim(substr(reference, length(rtrim(reference, '0123456789')) + 1), '0')"
_FOLDED = "lower(replace(replace(replace(replace(reference, '-', ''), '_', ''), ' ', ''), '#', ''))"


def upgrade() -> None:
    op.add_column("webhook_deliveries", sa.Column("replay", Key))
    op.add_column("webhook_deliveries", sa.Column("changed_at", Timestamp()))
    op.execute(
        "UPDATE webhook_deliveries SET replay = 'pending'"
        " WHERE next_attempt_at IS NOT NULL AND status = 'succeeded'"
    )
    partial_index("webhook_deliveries", "by_replay", ["replay", "id"], "replay IS NOT NULL")
    op.add_column("webhook_attempts", sa.Column("is_raw", sa.Boolean()))
    op.add_column(
        "webhook_endpoints", sa.Column("refusals", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("webhook_recoveries", sa.Column("selection", Json))
    op.add_column("webhook_recoveries", sa.Column("stage", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "webhook_recovered",
        sa.Column("recovery_id", Key, nullable=False),
        sa.Column("delivery_id", Key, nullable=False),
        sa.Column("outcome", sa.Text()),
        sa.PrimaryKeyConstraint("recovery_id", "delivery_id", name="webhook_recovered_pkey"),
        owner("webhook_recovered", "recovery_id", "webhook_recoveries"),
    )
    op.create_index("webhook_recovered_by_delivery", "webhook_recovered", ["delivery_id"])
    op.create_index(
        "webhook_event_references_by_number",
        "webhook_event_references",
        [sa.text(_NUMBER), sa.text(_FOLDED), "created_at"],
    )
