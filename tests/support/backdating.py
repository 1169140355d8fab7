"""Makes a stored event older."""

from functools import partial

from sqlalchemy import select

from dispatcher.common import clock
from dispatcher.db.tables import LOG, event_keys, events


def backdate(database, event_id, then):
    database.transact(partial(_backdate, event_id, then))


def _backdate(event_id, then, connection):
    """Its partition key follows, as if no partition had existed then."""
    key = abs(connection.scalar(select(events.c.partition_key).filter_by(id=event_id)))
    connection.execute(events.update().filter_by(id=event_id).values(created_at=then))
    for table in (*LOG, event_keys) if key else ():
        new = clock.to_microseconds(then) * (1 if table is event_keys else -1)
        connection.execute(
            table.update().where(table.c.partition_key.in_([key, -key])), {"partition_key": new}
        )
