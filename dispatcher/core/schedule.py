"""Puts deliveries into their endpoint's line and takes them out of it.

None of this touches a lease, so an attempt that is in flight is still recorded afterwards.
Locks are taken in one order everywhere: events, endpoints, then deliveries by id.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, case, select, text

from dispatcher.base import clock
from dispatcher.store.statements import among, update_many
from dispatcher.store.tables import IS_WAITING, deliveries, endpoints

ENDPOINT_DISABLED = "endpoint_disabled"
ENDPOINT_DELETED = "endpoint_deleted"
PAYLOAD_ERASED = "payload_erased"
CANCELLED = "cancelled"

CHUNK = 500
REFUSALS = {
    PAYLOAD_ERASED: "The event's payload was erased, so there is nothing to send.",
    ENDPOINT_DISABLED: "The endpoint is disabled. Enable it first.",
    ENDPOINT_DELETED: "The endpoint was deleted.",
}


def refusal(endpoint_status: str, erased: bool = False) -> str | None:
    """The key in REFUSALS of why nothing can be sent, if that is so."""
    if erased:
        return PAYLOAD_ERASED
    return {"disabled": ENDPOINT_DISABLED, "deleted": ENDPOINT_DELETED}.get(endpoint_status)


def take_positions(connection: Connection, wanted: Sequence[tuple[str, bool]]) -> list[int]:
    """A place at the tail for each (endpoint id, is ordered).

    The clock is enough for most. An ordered endpoint's counter is locked until the commit, so its
    positions follow the order of commits whatever the machines' clocks say.
    """
    now = clock.to_microseconds(clock.now())
    counts = Counter(endpoint_id for endpoint_id, ordered in wanted if ordered)
    start = {}
    for endpoint_id, count in sorted(counts.items()):
        tail = case((endpoints.c.last_position > now, endpoints.c.last_position), else_=now)
        taking = endpoints.update().where(endpoints.c.id == endpoint_id).values(last_position=tail + count)
        # No row if its customer has just been deleted, in which case nothing will use the position.
        start[endpoint_id] = (connection.scalar(taking.returning(endpoints.c.last_position)) or now) - count
    positions = []
    for endpoint_id, _ in wanted:
        start[endpoint_id] = start.get(endpoint_id, now) + 1
        positions.append(start[endpoint_id])
    return positions


def restart(connection: Connection, chosen: Sequence[Row[Any]], trigger: str, actor: str) -> int:
    """Makes deliveries due now with a fresh schedule, and returns how many it could.

    `chosen` has each one's `id`, `endpoint_id`, `status` and its endpoint's `ordered`.
    """
    positions = take_positions(connection, [(row.endpoint_id, row.ordered) for row in chosen])
    locking = (
        select(*deliveries.c["id", "status", "erased", "resent", "next_attempt_at", "finished_at"])
        .where(among(deliveries.c.id, [row.id for row in chosen]))
        .order_by(deliveries.c.id)
        .with_for_update(key_share=True)
    )
    locked = {row.id: row for row in connection.execute(locking) if not row.erased}
    now = clock.now()
    changes = []
    for row, position in zip(chosen, positions, strict=True):
        current = locked.get(row.id)
        if current is None or (current.resent and current.next_attempt_at):
            continue  # A resend is waiting already, and this one merges with it.
        succeeded = current.status == "succeeded"
        changes.append(
            {
                "id": row.id,
                "status": "succeeded" if succeeded else "pending",
                "finished_at": current.finished_at if succeeded else None,
                "cause": None,
                "next_attempt_at": now,
                "position": position,
                "tries": 0,
                "fault_count": 0,
                "trigger": trigger,
                "actor": actor,
                "resent": True,
            }
        )
    update_many(connection, deliveries, changes)
    return len(locked)


def withdraw(connection: Connection, which: ColumnElement[bool], cause: str) -> int:
    """Ends the wait of up to CHUNK deliveries, and returns how many. A success stays one."""
    waiting = (
        select(deliveries.c.id).where(which, text(IS_WAITING)).limit(CHUNK).with_for_update(key_share=True)
    )
    status = "skipped" if cause == ENDPOINT_DISABLED else "cancelled"
    chosen = among(deliveries.c.id, connection.scalars(waiting).all())
    ended = {"status": status, "cause": cause, "finished_at": clock.now(), "next_attempt_at": None}
    pending = deliveries.update().where(chosen, deliveries.c.status == "pending").values(ended)
    resent = (
        deliveries.update().where(chosen, deliveries.c.status == "succeeded").values(next_attempt_at=None)
    )
    return connection.execute(pending).rowcount + connection.execute(resent).rowcount


def withdraw_from_stopped(connection: Connection, endpoint_id: str) -> bool:
    """One chunk of a disabled or deleted endpoint's backlog. Returns whether more may be left."""
    # The lock keeps the endpoint from being enabled halfway.
    locking = select(endpoints.c.status).where(endpoints.c.id == endpoint_id).with_for_update(key_share=True)
    cause = refusal(connection.scalar(locking) or "deleted")
    return cause is not None and withdraw(connection, deliveries.c.endpoint_id == endpoint_id, cause) == CHUNK
