"""The receiver's tables. migrations/receiver/ builds them."""

from sqlalchemy import (
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from dispatcher.contract.environments import LIVE, stored_id
from dispatcher.db.columns import NAMING_CONVENTION, Json, Key, Timestamp, partial_index
from dispatcher.db.metrics import samples_table
from dispatcher.db.throttle import tries_table

metadata = MetaData(naming_convention=NAMING_CONVENTION)

events = Table(
    "webhook_inbox_events",
    metadata,
    Column("id", Key, primary_key=True),
    Column("source", Key, nullable=False),
    # Empty rather than null without tenants, since nulls never collide in a unique key. See `stored_tenant`.
    Column("tenant", Key, nullable=False),
    Column("event_id", Key, nullable=False),
    Column("delivery_id", Text),
    Column("type", Key, nullable=False),
    Column("correlation_id", Text, nullable=False),
    Column("traceparent", Text),
    Column("status", Key, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("crashes", Integer, nullable=False),
    # While a processor holds the event, `next_attempt_at` is the end of its lease.
    Column("claimed_by", Text),
    Column("next_attempt_at", Timestamp),
    Column("finished_at", Timestamp),
    Column("last_error", Text),
    Column("headers", Json, nullable=False),
    Column("body", LargeBinary, nullable=False),
    # An `ignored` event that someone gave up on, rather than one that no handler matched.
    Column("discarded", Boolean, nullable=False, server_default=false()),
    # The latest attempts, across replays: `at`, `outcome` and `error`.
    Column("history", Json),
    # When an attempt last ended, or it was replayed or discarded.
    Column("changed_at", Timestamp),
    # The event id leads, so the same index finds an event by that alone.
    UniqueConstraint("event_id", "source", "tenant"),
    CheckConstraint("status IN ('pending', 'processed', 'ignored', 'dead')", name="status"),
    CheckConstraint("(status = 'pending') = (next_attempt_at IS NOT NULL)", name="schedule"),
    Index("webhook_inbox_events_status", "status", "id"),
    Index("webhook_inbox_events_correlation", "correlation_id"),
    partial_index(
        "webhook_inbox_events_due", "source", "next_attempt_at", "id", where="next_attempt_at IS NOT NULL"
    ),
    partial_index("webhook_inbox_events_delivery", "delivery_id", where="delivery_id IS NOT NULL"),
)

resources = Table(
    "webhook_inbox_resources",
    metadata,
    Column("source", Key, primary_key=True),
    Column("tenant", Key, primary_key=True),
    Column("resource", Key, primary_key=True),
    Column("version", Double, nullable=False),
    # What `version` lacks of an integer above 2**53.
    Column("remainder", Double),
)

# A row for each paused source, or one for all.
pauses = Table(
    "webhook_inbox_pauses",
    metadata,
    Column("scope", Key, primary_key=True),
    Column("since", Timestamp, nullable=False),
)

processors = Table(
    "webhook_inbox_processors",
    metadata,
    Column("name", Key, primary_key=True),
    Column("sources", Json, nullable=False),
    Column("alive_until", Timestamp, nullable=False),
)

# The latest rejection of each kind. `source` is empty for a URL that has none.
rejections = Table(
    "webhook_inbox_refusals",
    metadata,
    Column("source", Key, primary_key=True),
    Column("code", Key, primary_key=True),
    Column("detail", Text, nullable=False),
    Column("at", Timestamp, nullable=False),
)

sign_in_tries = tries_table("webhook_inbox_sign_in_tries", metadata, "address")
samples = samples_table("webhook_inbox_samples", metadata)


def stored_tenant(tenant: str | None, environment: str | None) -> str:
    """Such as `test~acme`. Environments may use the same ids, so each is kept apart as a tenant is."""
    return stored_id(environment or LIVE, tenant or "")


def pause_scope(source: str | None) -> str:
    return f"source:{source}" if source else "all"
