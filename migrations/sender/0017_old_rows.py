"""Brings all old rows into today's form, and drops what only kept older processes running or away."""

from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from dispatcher.common import clock
from dispatcher.common.errors import Invalid
from dispatcher.contract import addresses
from dispatcher.db import packed_headers
from dispatcher.db.columns import Json, Timestamp
from dispatcher.migrations import chunks, url_masking

revision = "0017"
down_revision = "0016"

_DROPPED = {
    "endpoints": ["held_until"],
    "attempts": ["request_headers"],
    "recoveries": ["cause", "since", "until", "types", "stages"],
}
_NOTES = "'older_workers_fenced', 'masking_old_rows', 'certificate_chains_checked'"
_ENDPOINTS = chunks.table("endpoints", "id", "body_format", warn_at=Timestamp)
_AUDIT = chunks.table("audit_log", "id", "target", before=Json)
_DELIVERIES = chunks.table("deliveries", "id", "endpoint_id")
_ATTEMPTS = chunks.table(
    "attempts",
    *("id", "delivery_id", "batch_id"),
    batch_size=sa.Integer,
    is_raw=sa.Boolean,
    request_headers=Json,
    packed_headers=sa.LargeBinary,
)
_ACCOUNTS = chunks.table("staff_accounts", "id", "email")
_RECOVERIES = chunks.table(
    "recoveries",
    *("id", "customer_id", "endpoint_id", "cause"),
    **dict.fromkeys(["since", "until"], Timestamp),
    **dict.fromkeys(["types", "stages", "selection"], Json),
)


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        # Should an old process still be running, it must add no row behind the rewrite.
        op.execute(f"LOCK TABLE {', '.join(f'webhook_{table}' for table in _DROPPED)}")
        _finish_indexes()
    _complete_attempts()
    url_masking.run(context.config.attributes["secret_keys"])
    _store_selections()
    _check_certificates_again()
    _tidy_staff_addresses()
    op.execute("UPDATE webhook_staff_sessions SET method = 'password' WHERE method IS NULL")
    # A pause from the year 3000 only kept older workers from sending encrypted payloads. A real one stays.
    op.execute("DELETE FROM webhook_state WHERE name = 'sending_paused_at' AND substr(value, 1, 4) = '3000'")
    op.execute(f"DELETE FROM webhook_state WHERE name IN ({_NOTES})")
    op.drop_table("webhook_dispatcher_compatibility")
    for table, columns in _DROPPED.items():
        for column in columns:
            # Not in batch mode, which would drop SQLite's table and with it every row that refers to it.
            op.drop_column(f"webhook_{table}", column)


def _finish_indexes() -> None:
    """Earlier releases changed the log's indexes after their migration, and could be interrupted there."""
    spelling = import_module("dispatcher.migrations.sender.0016_search")._KEY
    for table, name, definition in (
        ("deliveries", "by_replay", "(replay, id) WHERE replay IS NOT NULL"),
        ("events", "by_uid", "(((uid || ' ') || customer_id)) WHERE uid IS NOT NULL"),
        ("events", "by_erase_at", "(erase_at) WHERE erase_at IS NOT NULL"),
        ("events", "in_time", "(created_at)"),
        ("events", "of_customer", "(customer_id, created_at)"),
        ("events", "of_type", "(type, created_at)"),
        ("event_references", "by_spelling", f"({spelling})"),
        ("attempts", "by_batch", "(batch_id) WHERE batch_size IS NOT NULL"),
    ):
        index, kind = f"webhook_{table}_{name}", "UNIQUE INDEX" if name == "by_uid" else "INDEX"
        is_valid = f"SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('{index}')"
        if not op.get_bind().scalar(sa.text(is_valid)):
            op.drop_index(index, if_exists=True)
            op.execute(f"CREATE {kind} {index} ON webhook_{table} {definition}")
    for name in ("events_by_time", "events_by_customer", "events_by_type", "event_references_by_number"):
        op.drop_index(f"webhook_{name}", if_exists=True)


def _complete_attempts() -> None:
    """Packs their request headers, and stores their batch's id and their body's format."""
    columns, formats_of = _ATTEMPTS.c, lru_cache(10_000)(_formats_of)
    endpoint_id = sa.select(_DELIVERIES.c.endpoint_id).filter_by(id=columns.delivery_id).scalar_subquery()
    incomplete = sa.select(_ATTEMPTS, endpoint_id.label("endpoint_id")).where(
        columns.packed_headers.is_(None) | (columns.batch_size.is_not(None) & columns.batch_id.is_(None))
    )

    def completed(row: sa.Row[Any]) -> dict[str, Any]:
        packed = row.packed_headers or packed_headers.pack(row.request_headers, row.id)
        # PostgreSQL keeps the bytes of a dropped column, so it is emptied first.
        values: dict[str, Any] = {"packed_headers": packed, "request_headers": {}}
        if row.batch_size:
            values["batch_id"] = packed_headers.unpack(packed, row.id).get("webhook-id", "")
        if row.is_raw is None:
            # After its prefix, an id starts with its time.
            later = (name for until, name in formats_of(row.endpoint_id) if until[4:] >= row.id[4:])
            values["is_raw"] = next(later) == "raw"
        return values

    for rows in chunks.read(_ATTEMPTS, incomplete):
        chunks.update(_ATTEMPTS, ((row.id, completed(row)) for row in rows))


def _formats_of(endpoint_id: str) -> list[tuple[str, str]]:
    """Each body format that it has had, oldest first, after the id of the audit entry that ended it."""
    connection = op.get_bind()
    entries = connection.execute(sa.select(_AUDIT).filter_by(target=endpoint_id))
    ended = [(row.id, row.before["body_format"]) for row in entries if "body_format" in (row.before or {})]
    present = connection.scalars(sa.select(_ENDPOINTS.c.body_format).filter_by(id=endpoint_id)).one()
    return [*sorted(ended), ("aud_z", present)]


def _store_selections() -> None:
    """Revision 0002 kept what a recovery selects in five columns."""

    def selection(row: sa.Row[Any]) -> dict[str, Any]:
        period = {"since": row.since.isoformat(), "until": row.until.isoformat()}
        return {
            "include": [each for stage in row.stages for each in stage] or ["failed"],
            "filters": {"customer": row.customer_id, "cause": row.cause, **period},
            "types": row.types,
            "endpoints": row.endpoint_id and [row.endpoint_id],
        }

    for rows in chunks.read(_RECOVERIES, sa.select(_RECOVERIES).filter_by(selection=None)):
        chunks.update(_RECOVERIES, ((row.id, {"selection": selection(row)}) for row in rows))


def _check_certificates_again() -> None:
    """`warn_at` was set without a look at the chain. A worker sets it afresh once it has passed."""
    is_checked = sa.text("SELECT 1 FROM webhook_state WHERE name = 'certificate_chains_checked'")
    if not op.get_bind().scalar(is_checked):
        op.execute(_ENDPOINTS.update().where(_ENDPOINTS.c.warn_at.is_not(None)).values(warn_at=clock.EPOCH))


def _tidy_staff_addresses() -> None:
    """Some were stored as pasted, such as `<bob@example.com>`. One stays so if its bare address is taken."""
    ids_by_email: dict[str, str] = {row.email: row.id for row in op.get_bind().execute(sa.select(_ACCOUNTS))}
    for email in sorted(ids_by_email):
        with suppress(Invalid):
            if (bare := addresses.read_one(email)) not in ids_by_email:
                ids_by_email[bare] = ids_by_email[email]
                chunks.update(_ACCOUNTS, [(ids_by_email[bare], {"email": bare})])
