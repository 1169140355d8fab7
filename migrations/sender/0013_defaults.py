"""Masked URLs, text that is erased with its payload, checked subscriptions, batch limits and expiry."""

import json

import sqlalchemy as sa
from alembic import op

from dispatcher.common import clock, ids
from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations import chunks
from dispatcher.migrations.schema import add_columns, index_where_set

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    add_columns(
        "webhook_endpoints",
        url_digest=Key,
        subscription_changed_at=Timestamp(),
        recheck_after=Key,
        batch_limit=sa.Integer(),
        batch_limit_ends_at=Timestamp(),
        expiry_warned_at=Timestamp(),
    )
    add_columns("webhook_events", former_uid=Key)
    add_columns("webhook_deliveries", restarted_at=Timestamp(), resent_at=Timestamp())
    add_columns(
        "webhook_attempts", error_detail=sa.Text(), transformed_url=sa.Text(), transformed_headers=Json
    )
    index_where_set("webhook_endpoints", "recheck_after")
    _check_waiting_deliveries()
    _end_unsubscribing_recoveries()
    # Rewriting the log takes long and needs the secret key, so this only asks for it.
    progress = json.dumps({"migrated_at": clock.now().isoformat()})
    _note_if("masking_old_rows", progress, "SELECT 1 FROM webhook_endpoints")
    # Deliveries that have waited for long were promised to be kept, so their owners get a week's warning.
    old = ids.floor("dlv", clock.after(-3600))
    waiting = f"SELECT 1 FROM webhook_deliveries WHERE next_attempt_at IS NOT NULL AND id < '{old}'"
    _note_if("nothing_expires_before", clock.after(7 * 86400).isoformat(), waiting)


def _note_if(name: str, value: str, query: str) -> None:
    noting = f"INSERT INTO webhook_state (name, value) SELECT :name, :value WHERE EXISTS ({query})"
    op.execute(sa.text(noting).bindparams(name=name, value=value))


def _check_waiting_deliveries() -> None:
    """Any endpoint that was edited may have narrowed its subscription. A waiting resend stays wanted."""
    now = sa.bindparam("now", clock.now(), type_=Timestamp())
    for statement in (
        "UPDATE webhook_endpoints SET subscription_changed_at = :now, recheck_after = ''"
        " WHERE status <> 'deleted' AND updated_at > created_at"
        " AND (event_types IS NOT NULL OR channels IS NOT NULL OR filter IS NOT NULL)",
        "UPDATE webhook_deliveries SET resent_at = :now, restarted_at = :now"
        " WHERE next_attempt_at IS NOT NULL AND (changed_at IS NOT NULL OR trigger = 'resend')",
    ):
        op.execute(sa.text(statement).bindparams(now))


def _end_unsubscribing_recoveries() -> None:
    """The check above does the rest of their work."""
    connection = op.get_bind()
    table = chunks.table("recoveries", "id", selection=Json, finished_at=Timestamp())
    theirs = sa.select(table).where(sa.cast(table.c.selection, sa.Text).contains('"except_types"'))
    for row in connection.execute(theirs).all():
        selection = {name: value for name, value in row.selection.items() if name != "except_types"}
        ending = table.update().values(selection=selection, finished_at=row.finished_at or clock.now())
        connection.execute(ending.where(table.c.id == row.id))
