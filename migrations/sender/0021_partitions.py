"""The log in time partitions, on PostgreSQL. Each of its tables becomes the default partition of a new one.

No row is copied or rewritten. Each table is read twice: for an index that starts empty, and to attach it.
"""

import sqlalchemy as sa
from alembic import op

from dispatcher.db.columns import Key
from dispatcher.migrations.schema import partial_index

revision = "0021"
down_revision = "0020"

# With the indexes that every partition has, apart from the unique ones.
_LOG = {
    "webhook_events": ["by_environment", "by_erase_at", "in_time", "of_customer", "of_type"],
    "webhook_event_versions": [],
    "webhook_event_references": ["by_value", "by_spelling"],
    "webhook_deliveries": ["by_environment", "by_endpoint", "by_customer", "by_type"],
    "webhook_attempts": ["by_delivery", "by_batch"],
}
_FOREIGN_KEYS = sa.text(
    "SELECT conname AS name, pg_get_constraintdef(pg_constraint.oid) AS definition, relname AS parent"
    " FROM pg_constraint JOIN pg_class ON pg_class.oid = confrelid WHERE conrelid = to_regclass(:table)"
)
_INDEX = sa.text("SELECT pg_get_indexdef(to_regclass(:name))")


def upgrade() -> None:
    op.create_table(
        "webhook_event_keys",
        sa.Column("digest", Key, nullable=False),
        sa.Column("partition_key", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="webhook_event_keys_pkey"),
    )
    op.create_index("webhook_event_keys_by_time", "webhook_event_keys", ["partition_key"])
    for table, indexes in _LOG.items():
        op.add_column(table, sa.Column("partition_key", sa.BigInteger(), nullable=False, server_default="0"))
        if op.get_bind().dialect.name != "sqlite":
            partial_index(table, "by_retention", ["partition_key"], "partition_key < 0")
            _partition(table, indexes)
    if op.get_bind().dialect.name != "sqlite":
        # Each success leaves a dead row behind, which lists and workers must step over until a vacuum.
        op.execute("ALTER TABLE webhook_deliveries_default SET (autovacuum_vacuum_scale_factor = 0.02)")


def _partition(table: str, indexes: list[str]) -> None:
    connection, default = op.get_bind(), f"{table}_default"
    execute = connection.exec_driver_sql
    foreign_keys = connection.execute(_FOREIGN_KEYS, {"table": table}).all()
    execute(f"ALTER TABLE {table} RENAME TO {default}")
    like = f"LIKE {default} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING STORAGE"
    execute(f"CREATE TABLE {table} ({like}) PARTITION BY RANGE (partition_key)")
    # Attaching takes over a partition's equal foreign keys and indexes, without checking or building them.
    for each in foreign_keys:
        if each.parent.removesuffix("_default") in _LOG:
            execute(f"ALTER TABLE {default} DROP CONSTRAINT {each.name}")
        else:
            execute(f"ALTER TABLE {table} ADD CONSTRAINT {each.name} {each.definition}")
    for name in indexes:
        definition = connection.execute(_INDEX, {"name": f"{table}_{name}"}).scalar_one()
        execute(f"CREATE INDEX {table}_all_{name} ON {table} USING {definition.partition(' USING ')[2]}")
    # Not PostgreSQL's own DEFAULT, which would be locked and read whole for each new partition.
    execute(f"ALTER TABLE {table} ATTACH PARTITION {default} FOR VALUES FROM (MINVALUE) TO (1)")
    # Without statistics, the planner would expect `partition_key <= 0` to leave out two rows in three.
    execute(f"ANALYZE {default} (partition_key)")
