"""Reads all the shapes of stored events."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from dispatcher.contract.versions import Shapes
from dispatcher.db.partitions import pruning
from dispatcher.db.rows import EventRow
from dispatcher.db.statements import among
from dispatcher.db.tables import event_versions

_LATER = select(*event_versions.c["event_id", "version", "data"]).where(
    among(event_versions.c.event_id, "events")
)


def of_events(connection: Connection, rows: Sequence[EventRow]) -> dict[str, Shapes]:
    """By stored id, without the events whose data is erased. Those without versions cost no query."""
    found: dict[str, Shapes] = {row.id: {None: row.data} for row in rows if row.data is not None}
    if with_versions := [row for row in rows if row.labels and row.id in found]:
        with pruning.within(connection, (row.partition_key for row in with_versions)):
            later = connection.execute(_LATER, {"events": [row.id for row in with_versions]})
        for event_id, label, data in later:
            found[event_id][label] = data
    for row in with_versions:
        if len(found[row.id]) == 1:  # It was erased between the two statements.
            del found[row.id]
    return found
