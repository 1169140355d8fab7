"""Migrates the sender's tables on PostgreSQL while events keep coming.

A migration holds every table, so it must be brief: it may add columns and tables, and change what is waiting.
An index that it declares on the log is left out, and built afterwards from db/tables.py without that hold.
One that it drops there goes last, so that no query is without an index meanwhile.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import tenacity
from sqlalchemy import Column, Connection, Index, MetaData, Table, inspect, text
from sqlalchemy.schema import CreateIndex, DropIndex

from dispatcher.common.errors import Locked
from dispatcher.db import tables
from dispatcher.db.database import Database

if TYPE_CHECKING:
    from alembic.runtime.migration import MigrationContext

_LOG = (tables.deliveries, tables.events, tables.event_references, tables.attempts)
_REPLACED = (
    *("webhook_events_by_time", "webhook_events_by_customer", "webhook_events_by_type"),
    "webhook_event_references_by_number",
)
_VALID = text("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(:name)")

# Everyone queues behind a migration that waits for a table, as for a backup's, so it soon steps back.
between_others = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Locked),
    wait=tenacity.wait_random(0.1, 0.5),
    stop=tenacity.stop_after_delay(300),
    reraise=True,
)


def prepare(context: "MigrationContext") -> None:
    connection = context.connection
    assert connection
    for name in ("create_index", "drop_index"):
        setattr(context.impl, name, partial(_unless_on_the_log, getattr(context.impl, name)))
    connection.exec_driver_sql("SET LOCAL lock_timeout = 50; SET LOCAL enable_seqscan = off")
    # All at the start, or work that holds one and wants another would keep spoiling it halfway.
    ours = set(inspect(connection).get_table_names()) & tables.metadata.tables.keys()
    connection.exec_driver_sql(f"LOCK TABLE {', '.join(sorted(ours))}")


def _unless_on_the_log(change: Callable[..., None], index: Index, **options: Any) -> None:
    if index.table is None or index.table.name not in (table.name for table in _LOG):
        change(index, **options)


def lacks_unique_index(connection: Connection) -> bool:
    """Without one, new code could store the duplicates that would keep it from ever being built."""
    names = (each.name for table in _LOG for each in table.indexes if each.unique)
    return not all(connection.scalar(_VALID, {"name": name}) for name in names)


def finish_indexes(database: Database) -> None:
    """Builds the missing, and those that an interrupted run left unusable. Then drops the replaced."""
    with database.read() as connection:
        schema = connection.exec_driver_sql("SELECT current_schema()").scalar_one()
        for index in (each for table in _LOG for each in table.indexes):
            if not connection.scalar(_VALID, {"name": index.name}):
                _build(connection, index, schema)
        for name in _REPLACED:
            column = Table(tables.events.name, MetaData(schema=schema), Column("id")).c.id
            connection.execute(DropIndex(Index(name, column, postgresql_concurrently=True), if_exists=True))


def _build(connection: Connection, declared: Index, schema: str) -> None:
    """With the schema's name, since behind a pooler only a transaction has our search path."""
    assert declared.table is not None
    copy = declared.table.to_metadata(MetaData(), schema=schema)
    [index] = [each for each in copy.indexes if each.name == declared.name]
    index.dialect_options["postgresql"]["concurrently"] = True
    connection.execute(DropIndex(index, if_exists=True))
    connection.execute(CreateIndex(index))
