"""Several deliveries in one request. To the send path, a batch is one event whose data lists theirs.

Each has an attempt of its own, whose id is the first one's and a number. So they are found together, and
the body is made again from their events, without an index or a copy.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, select

from dispatcher.base import pacing
from dispatcher.contract import wire
from dispatcher.contract.inputs import MAX_EVENT_BYTES
from dispatcher.store.rows import EventRow, Loaded
from dispatcher.store.statements import among
from dispatcher.store.tables import attempts, deliveries, events

# Of the events' data together.
MOST_BYTES = MAX_EVENT_BYTES
_MARK = "-"


def as_one(members: Sequence[Loaded]) -> Loaded:
    data = wire.batch_data(
        wire.envelope(each.event_id, each.type, each.timestamp, each.customer_id, each.data, test=each.test)
        for each in pacing.paced(members)
    )
    batch_id = wire.batch_id(each.event_id for each in members)
    return replace(
        members[0],
        event_id=batch_id,
        type=wire.BATCH_TYPE,
        data=data,
        test=all(each.test for each in members),
    )


def attempt_id(first_id: str, number: int) -> str:
    return f"{first_id}{_MARK}{number:03}"


def first_of(member_attempt_id: str) -> str:
    return member_attempt_id.partition(_MARK)[0]


def body_of(connection: Connection, member_attempt_id: str, size: int) -> tuple[bytes, list[EventRow]] | None:
    """With the events in it. None once any of its events has been erased or removed."""
    together = (
        select(*EventRow.columns())
        .select_from(attempts.join(deliveries).join(events))
        .where(_together(first_of(member_attempt_id), size))
        .order_by(attempts.c.id)
    )
    members = EventRow.all(connection, together)
    envelopes = [
        wire.envelope(each.id, each.type, each.timestamp, each.customer_id, each.data, test=each.test)
        for each in members
        if isinstance(each.data, bytes)
    ]
    if len(envelopes) != size:
        return None
    first, batch_id = members[0], wire.batch_id(each.id for each in members)
    body = wire.envelope(
        batch_id,
        wire.BATCH_TYPE,
        first.timestamp,
        first.customer_id,
        wire.batch_data(envelopes),
        test=all(each.test for each in members),
    )
    return body, members


def erase_answers(connection: Connection, event_ids: Collection[str]) -> None:
    """Those to any batch that held one of these events, since an answer may quote each of its events."""
    theirs = (
        select(*attempts.c["id", "batch_size"])
        .join(deliveries)
        .where(among(deliveries.c.event_id, event_ids), attempts.c.batch_size.is_not(None))
    )
    for first_id, size in sorted({(first_of(row.id), row.batch_size) for row in connection.execute(theirs)}):
        connection.execute(
            attempts.update().where(_together(first_id, size)),
            {"response_body": None, "response_headers": None},
        )


def _together(first_id: str, size: int) -> ColumnElement[bool]:
    return (attempts.c.id >= first_id) & (attempts.c.id < attempt_id(first_id, size))
