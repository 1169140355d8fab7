"""Brings all old rows into today's form, and drops the table of who may run on which revision."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql, sqlite

from dispatcher.common import clock
from dispatcher.contract import wire
from dispatcher.db.columns import Json, Timestamp
from dispatcher.migrations import chunks

revision = "0005"
down_revision = "0004"

_EVENTS = chunks.table(
    "inbox_events",
    *("id", "source", "tenant", "event_id", "delivery_id", "type", "status", "claimed_by", "last_error"),
    *("correlation_id", "traceparent"),
    **dict.fromkeys(["attempts", "crashes"], sa.Integer),
    **dict.fromkeys(["next_attempt_at", "finished_at", "changed_at"], Timestamp),
    **dict.fromkeys(["headers", "history"], Json),
    discarded=sa.Boolean,
    body=sa.LargeBinary,
)


def upgrade() -> None:
    op.drop_table("webhook_receiver_compatibility")
    # A version that was rounded is taken for the lowest that it could have been, so no change is lost.
    op.execute("UPDATE webhook_inbox_resources SET remainder = -abs(version) WHERE remainder IS NULL")
    columns = _EVENTS.c
    # Revision 0001 kept only the last error.
    failed = sa.select(*columns["id", "last_error"]).where(
        columns.last_error != "", columns.history.is_(None)
    )
    for rows in chunks.read(_EVENTS, failed):
        attempts = {row.id: {"at": None, "outcome": "failed", "error": row.last_error} for row in rows}
        chunks.update(_EVENTS, ((row_id, {"history": [each]}) for row_id, each in attempts.items()))
    # An event that is in two batches follows the one that still has to be handled.
    is_unhandled = (columns.status + "").in_(["pending", "ignored"]) & ~columns.discarded
    for are_due, which in ((True, is_unhandled), (False, ~is_unhandled)):
        for rows in chunks.read(_EVENTS, sa.select(columns.id).where(columns.type == wire.BATCH_TYPE, which)):
            for row in rows:
                _split(row.id, are_due)


def _split(batch_id: str, are_due: bool) -> None:
    """A batch was stored whole. Its events get rows of their own, which keep its time and its state."""
    connection = op.get_bind()
    batch = connection.execute(sa.select(_EVENTS).filter_by(id=batch_id)).one()
    if not (members := wire.batch_members(batch.event_id, batch.body)):
        return
    shared = batch._asdict() | {"claimed_by": None}
    if are_due:
        shared |= dict.fromkeys(["finished_at", "last_error", "history"]) | {"attempts": 0, "crashes": 0}
        shared |= {"status": "pending", "next_attempt_at": batch.next_attempt_at or clock.now()}
    rows = [
        shared | {"id": f"{batch_id}-{number:03}", "event_id": each.id, "type": each.type, "body": each.body}
        for number, each in enumerate(members)
    ]
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    connection.execute(insert(_EVENTS).on_conflict_do_nothing(), rows)
    # It is not deleted, since one of the app's own tables may refer to it.
    done = {"status": "ignored", "discarded": True, "next_attempt_at": None, "claimed_by": None}
    chunks.update(_EVENTS, [(batch_id, done)])
