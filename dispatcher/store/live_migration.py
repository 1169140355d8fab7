"""Migrates the sender's tables on PostgreSQL while events keep coming.

A migration holds every table, so it must be brief: it may add columns and tables, and change what is waiting.
An index that it declares on the log is left out, and built afterwards from store/tables.py without that hold.
"""

from typing import TYPE_CHECKING, Any

import tenacity
from sqlalchemy import Connection, Index, MetaData, inspect, text
from sqlalchemy.schema import CreateIndex, DropIndex

from dispatcher.base.errors import Locked
from dispatcher.store import tables
from dispatcher.store.database import Database

if TYPE_CHECKING:
    from alembic.runtime.migration import MigrationContext

_LOG = (tables.deliveries, tables.events, tables.event_references, tables.attempts)
_VALID = text("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(:name)")

# Everyone queues behind a migration that waits for a table, as for a backup's, so it soon steps back.
between_others = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Locked),
    wait=tenacity.wait_random(0.1, 0.5),
    stop=tenacity.stop_after_delay(300),
    reraise=True,
)


def prepare(context: "MigrationContext") -> None:
    connection, create_index = context.connection, context.impl.create_index
    assert connection

    def unless_on_the_log(index: Index, **options: Any) -> None:
        if index.table is None or index.table.name not in (table.name for table in _LOG):
            create_index(index, **options)

    context.impl.create_index = unless_on_the_log  # type: ignore[method-assign]
    connection.exec_driver_sql("SET LOCAL lock_timeout = 50; SET LOCAL enable_seqscan = off")
    # All at the start, or work that holds one and wants another would keep spoiling it halfway.
    ours = set(inspect(connection).get_table_names()) & tables.metadata.tables.keys()
    connection.exec_driver_sql(f"LOCK TABLE {', '.join(sorted(ours))}")


def lacks_unique_index(connection: Connection) -> bool:
    """Without one, new code could store the duplicates that would keep it from ever being built."""
    names = (each.name for table in _LOG for each in table.indexes if each.unique)
    return not all(connection.scalar(_VALID, {"name": name}) for name in names)


def build_missing_indexes(database: Database) -> None:
    """Also those that an interrupted run left unusable."""
    with database.read() as connection:
        schema = connection.exec_driver_sql("SELECT current_schema()").scalar_one()
        for index in (each for table in _LOG for each in table.indexes):
            if not connection.scalar(_VALID, {"name": index.name}):
                _build(connection, index, schema)


def _build(connection: Connection, declared: Index, schema: str) -> None:
    """With the schema's name, since behind a pooler only a transaction has our search path."""
    assert declared.table is not None
    copy = declared.table.to_metadata(MetaData(), schema=schema)
    [index] = [each for each in copy.indexes if each.name == declared.name]
    index.dialect_options["postgresql"]["concurrently"] = True
    connection.execute(DropIndex(index, if_exists=True))
    connection.execute(CreateIndex(index))
