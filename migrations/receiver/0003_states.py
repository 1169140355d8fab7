"""Discarded events, earlier attempts, living processors, recent refusals, and more ids to search by."""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Json, Key, Timestamp

revision = "0003"
down_revision = "0002"

_EVENTS = "webhook_inbox_events"


def upgrade() -> None:
    op.add_column(_EVENTS, sa.Column("discarded", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column(_EVENTS, sa.Column("history", Json))
    op.add_column(_EVENTS, sa.Column("changed_at", Timestamp()))
    # An event that no handler matched has no error.
    op.execute(f"UPDATE {_EVENTS} SET discarded = true WHERE status = 'ignored' AND last_error IS NOT NULL")
    op.drop_index(f"{_EVENTS}_due")
    for name, columns, where in (
        ("due", ["source", "next_attempt_at", "id"], sa.text("next_attempt_at IS NOT NULL")),
        ("delivery", ["delivery_id"], sa.text("delivery_id IS NOT NULL")),
        ("correlation", ["correlation_id"], None),
    ):
        op.create_index(f"{_EVENTS}_{name}", _EVENTS, columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "webhook_inbox_processors",
        sa.Column("name", Key, nullable=False),
        sa.Column("sources", Json, nullable=False),
        sa.Column("alive_until", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="webhook_inbox_processors_pkey"),
    )
    op.create_table(
        "webhook_inbox_refusals",
        sa.Column("source", Key, nullable=False),
        sa.Column("code", Key, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("at", Timestamp(), nullable=False),
        sa.PrimaryKeyConstraint("source", "code", name="webhook_inbox_refusals_pkey"),
    )
