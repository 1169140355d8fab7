"""What the workers' maintenance has yet to do: payloads to erase, and emails to send."""

from sqlalchemy import Column, ForeignKey, Index, Integer, Table

from dispatcher.db.columns import Json, Key, Timestamp, partial_index
from dispatcher.db.tables import customers, endpoints, metadata

# Payloads that were still needed when their time was up. No foreign key, which would tax every removal.
spared_payloads = Table(
    "webhook_spared_payloads",
    metadata,
    Column("event_id", Key, primary_key=True),
    Column("due_at", Timestamp, nullable=False),
    Index("webhook_spared_payloads_by_due_at", "due_at"),
)

# See engine/alert_rules.py. `due_at` is set while there is something to tell.
alerts = Table(
    "webhook_alerts",
    metadata,
    Column("endpoint_id", Key, ForeignKey(endpoints.c.id, ondelete="CASCADE"), primary_key=True),
    Column("topic", Key, primary_key=True),
    Column("customer_id", Key, nullable=False),
    Column("state", Json, nullable=False),
    Column("due_at", Timestamp),
    Index("webhook_alerts_by_customer", "customer_id"),
    partial_index("webhook_alerts_by_due_at", "due_at", where="due_at IS NOT NULL"),
)

# A row stays until the mail server has accepted its email.
letters = Table(
    "webhook_letters",
    metadata,
    Column("id", Key, primary_key=True),
    Column("customer_id", Key, ForeignKey(customers.c.id, ondelete="CASCADE"), nullable=False),
    Column("address", Key, nullable=False),
    Column("news", Json, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("due_at", Timestamp, nullable=False),
    Index("webhook_letters_by_customer", "customer_id", "address", "id"),
)

# A digest of the customer's id and the mailbox, so that the row can outlast the customer's erasure.
unsubscribes = Table("webhook_unsubscribes", metadata, Column("digest", Key, primary_key=True))
