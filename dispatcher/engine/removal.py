"""Deletes events row by row, with all that belongs to them."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection

from dispatcher.db.partitions import event_keys, locating
from dispatcher.db.statements import among
from dispatcher.db.tables import attempts, deliveries, event_references, event_versions, events
from dispatcher.engine import lifecycle

_NAMES = events.c["id", "customer_id", "idempotency_key", "uid"]
_DELETE = events.delete().where(among(events.c.id, "events")).returning(*_NAMES, events.c.partition_key)


def remove_events(connection: Connection, event_ids: Collection[str], *only_if: ColumnElement[bool]) -> None:
    """Parents go first. Each deletion waits for whoever is adding a child, which the next one then sees.

    A caller that has not locked the events gives `only_if`, since a new event may have taken one's id.
    """
    if not event_ids:
        return
    with locating.around(connection, events, event_ids):
        removed = connection.execute(_DELETE.where(*only_if), {"events": event_ids}).all()
        gone = [row.id for row in removed]
        delivery_ids = lifecycle.remove(connection, among(deliveries.c.event_id, gone))
        connection.execute(attempts.delete().where(among(attempts.c.delivery_id, delivery_ids)))
        for table in (event_references, event_versions):
            connection.execute(table.delete().where(among(table.c.event_id, gone)))
    names = [digest for row in removed for digest in event_keys.digests(*row[: len(_NAMES)])]
    event_keys.free(connection, names, (row.partition_key for row in removed))
