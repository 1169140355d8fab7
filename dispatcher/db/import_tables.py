"""What imports from Svix have brought here. See operations/svix/importing/records.py."""

from sqlalchemy import Column, Index, Table, Text

from dispatcher.db.columns import Key
from dispatcher.db.tables import metadata

# A row outlives what it describes, so that no later import brings that back.
imports = Table(
    "webhook_imports",
    metadata,
    Column("id", Key, primary_key=True),
    Column("account", Key, nullable=False),
    # Erasing the customer empties these two.
    Column("customer_id", Key),
    Column("state", Text, nullable=False),
    Index("webhook_imports_by_customer", "customer_id"),
)
