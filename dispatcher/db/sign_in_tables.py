"""The tables that let people into the pages. Tokens are stored as their SHA-256."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Table, Text, UniqueConstraint

from dispatcher.db.columns import Json, Key, Timestamp, partial_index
from dispatcher.db.tables import customers, metadata
from dispatcher.db.throttle import tries_table

portal_links = Table(
    "webhook_portal_links",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("customer_id", Key, ForeignKey(customers.c.id, ondelete="CASCADE"), nullable=False),
    Column("read_only", Boolean, nullable=False),
    Column("actor", Text),
    Column("session", Text),
    Column("feature_flags", Json),
    Column("return_url", Text),
    Column("maker", Key),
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
    # Empty for an account without a password.
    Column("password_hash", Text, nullable=False),
    Column("created_at", Timestamp, nullable=False),
    Column("signed_in_at", Timestamp),
    # Who they are at the identity provider.
    Column("issuer", Key),
    Column("subject", Key),
    UniqueConstraint("email"),
    partial_index(
        "webhook_staff_accounts_by_subject", "subject", "issuer", where="subject IS NOT NULL", unique=True
    ),
)

staff_sessions = Table(
    "webhook_staff_sessions",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("account_id", Key, ForeignKey(staff_accounts.c.id, ondelete="CASCADE"), nullable=False),
    Column("expires_at", Timestamp, nullable=False),
    # `password`, `sso` or `link`.
    Column("method", Text),
    Column("ip", Text),
    Index("webhook_staff_sessions_by_account", "account_id"),
)

# Each works once: an `invitation` to choose a password, or a `sign_in` from the command line.
staff_links = Table(
    "webhook_staff_links",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("account_id", Key, ForeignKey(staff_accounts.c.id, ondelete="CASCADE"), nullable=False),
    Column("purpose", Text, nullable=False),
    Column("maker", Key),
    Column("expires_at", Timestamp, nullable=False),
)

# Recent sign-ins that have not succeeded. `email` is a digest, since people type passwords there too.
sign_in_tries = tries_table("webhook_sign_in_tries", metadata, "email", "address")
