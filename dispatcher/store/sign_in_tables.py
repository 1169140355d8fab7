"""The tables that let people into the pages. Tokens are stored as their SHA-256."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Table, Text, UniqueConstraint

from dispatcher.store.columns import Key, Timestamp
from dispatcher.store.tables import customers, metadata
from dispatcher.store.throttle import tries_table

portal_links = Table(
    "webhook_portal_links",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("customer_id", Key, ForeignKey(customers.c.id, ondelete="CASCADE"), nullable=False),
    Column("read_only", Boolean, nullable=False),
    Column("actor", Text),
    Column("expires_at", Timestamp, nullable=False),
    Index("webhook_portal_links_by_customer", "customer_id"),
    Index("webhook_portal_links_by_expiry", "expires_at"),
)

staff_accounts = Table(
    "webhook_staff_accounts",
    metadata,
    Column("id", Key, primary_key=True),
    Column("email", Key, nullable=False),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("created_at", Timestamp, nullable=False),
    Column("signed_in_at", Timestamp),
    UniqueConstraint("email"),
)

staff_sessions = Table(
    "webhook_staff_sessions",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("account_id", Key, ForeignKey(staff_accounts.c.id, ondelete="CASCADE"), nullable=False),
    Column("expires_at", Timestamp, nullable=False),
    Index("webhook_staff_sessions_by_account", "account_id"),
)

# Recent sign-ins that have not succeeded. `email` is a digest, since people type passwords there too.
sign_in_tries = tries_table("webhook_sign_in_tries", metadata, "email", "address")
