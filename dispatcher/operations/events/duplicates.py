"""Finds the stored events that new ones may duplicate, by their ids, idempotency keys and uids."""

from collections.abc import Sequence

from sqlalchemy import Connection

from dispatcher.contract.idempotency import IdempotencyIndex
from dispatcher.contract.inputs import NewEvent
from dispatcher.db.rows import UID_KEY, EventRow
from dispatcher.db.statements import among
from dispatcher.db.tables import events
from dispatcher.engine.access import not_erased
from dispatcher.operations.events.events import view_event
from dispatcher.views import Event

_EVENTS = EventRow.select().add_columns(not_erased(events))
# Each by the name of its parameter.
_LOOKUPS = {
    "own_ids": _EVENTS.where(among(events.c.id, "own_ids")),
    # The concatenation keeps the planner off the customer's index, which holds their whole log.
    "keys": _EVENTS.where(
        among(events.c.idempotency_key, "keys"), among(events.c.customer_id + "", "owners")
    ),
    "uids": _EVENTS.where(events.c.uid.is_not(None), among(UID_KEY, "uids")),
}


def find(connection: Connection, submitted: Sequence[NewEvent]) -> IdempotencyIndex[Event]:
    known: IdempotencyIndex[Event] = IdempotencyIndex()
    values = {
        "own_ids": {event.id for event in submitted if event.id},
        "keys": {event.idempotency_key for event in submitted if event.idempotency_key},
        "owners": {event.customer_id for event in submitted if event.idempotency_key},
        "uids": {f"{event.uid} {event.customer_id}" for event in submitted if event.uid},
    }
    for statement in (each for name, each in _LOOKUPS.items() if values[name]):
        for *fields, is_kept in connection.execute(statement, values).all():
            row = EventRow(*fields)
            if is_kept:
                known.add(view_event(row), row.data)
            else:  # Its id and key are free again, though a worker has yet to remove it.
                connection.execute(events.delete().where(events.c.id == row.id))
    return known
