"""Checks an endpoint's waiting deliveries after its event types, channels or filter have changed.

A worker also checks each delivery before sending it, so none is sent by mistake meanwhile. Checking here
updates the log at once, even if the endpoint is paused.
"""

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select, tuple_

from dispatcher.contract.inputs import EndpointChange
from dispatcher.db.rows import EXISTING_ENDPOINT, WAITING_DELIVERY, EndpointRow, Loaded
from dispatcher.db.tables import deliveries, endpoints
from dispatcher.engine import audit, endpoint_filters, lifecycle, schedule
from dispatcher.engine.access import Actor, find
from dispatcher.engine.endpoint_filters import EndpointFilter
from dispatcher.engine.schedule import Waiting
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints import validation

SUBSCRIPTION = ("event_types", "channels", "filter")
CHUNKS_WHILE_CALLER_WAITS = 20


def count_dropped(
    services: Services, actor: Actor, endpoint_id: str, change: EndpointChange
) -> tuple[int, bool]:
    """How many waiting deliveries the change would cancel, and whether there were too many to count."""
    values = validation.plain_values(change)
    with services.database.read() as connection:
        row = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
        actor.require("manage")
        before = [getattr(row, each) for each in SUBSCRIPTION]
        types, channels, conditions = after = [values.get(each, getattr(row, each)) for each in SUBSCRIPTION]
        if repr(after) == repr(before):  # A filter on `true` is not one on `1`.
            return 0, False
        wanted = EndpointFilter(types, channels, msgspec.json.encode(conditions or []).decode())
        number, cursor, version = 0, "", values.get("payload_version", row.payload_version)
        for _ in range(CHUNKS_WHILE_CALLER_WAITS):
            chunk, following = _waiting_after(connection, row.id, cursor, wanted)
            number += len(wanted.unwanted(replace(each, payload_version=version) for each in chunk))
            if following is None:
                return number, False
            cursor = following
        return number, True


def unfinished(connection: Connection) -> list[str]:
    return list(connection.scalars(select(endpoints.c.id).where(endpoints.c.recheck_after.is_not(None))))


def cancel_some(actor: Actor, endpoint_id: str, connection: Connection) -> bool:
    """Returns whether to call again. Safe from any number of processes."""
    its = endpoints.c.id == endpoint_id
    locking = EndpointRow.select().where(its, endpoints.c.recheck_after.is_not(None))
    if not (row := EndpointRow.first(connection, locking.with_for_update(key_share=True))):
        return False
    wanted = endpoint_filters.of(connection, [row])[row.id]
    chunk, cursor = _waiting_after(connection, row.id, row.recheck_after or "", wanted)
    if count := lifecycle.cancel_unwanted(connection, endpoint_filters.no_longer_wanted(connection, chunk)):
        audit.record_endpoint(connection, actor, "deliveries.unsubscribed", row, after={"count": count})
    connection.execute(endpoints.update().where(its), {"recheck_after": cursor})
    return cursor is not None


def _waiting_after(
    connection: Connection, endpoint_id: str, cursor: str, wanted: EndpointFilter
) -> tuple[list[Loaded], str | None]:
    """A chunk of the endpoint's waiting deliveries, and the cursor for the next chunk, if there is one."""
    order, (position, _, delivery_id) = deliveries.c["position", "id"], cursor.partition(" ")
    later = Waiting.select().where(
        deliveries.c.endpoint_id == endpoint_id,
        WAITING_DELIVERY,
        tuple_(*order) > (int(position or 0), delivery_id),
    )
    found = Waiting.all(connection, later.order_by(*order).limit(lifecycle.CHUNK))
    chunk = next(wanted.chunks((each, each.size) for each in found), [])
    loaded = schedule.load(connection, [each.id for each in chunk], with_data=bool(wanted.tests))
    is_last = len(chunk) == len(found) < lifecycle.CHUNK
    return loaded, None if is_last else f"{chunk[-1].position} {chunk[-1].id}"
