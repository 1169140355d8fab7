"""Heals every gap between SQL and Redis, which share no transaction.

A lost nudge, a dead worker, a wiped or rolled-back Redis: after each, SQL has work that Redis does
not know of. So the cure is always the same, to wake every endpoint that has work.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Select, exc, select, text

from dispatcher.common import clock, logs
from dispatcher.common.logs import log
from dispatcher.db.rows import EXISTING_ENDPOINT, POLL
from dispatcher.db.tables import IS_WAITING, deliveries, endpoints
from dispatcher.engine import lifecycle, schedule, sending
from dispatcher.engine.access import not_erased
from dispatcher.engine.services import Services
from dispatcher.queues.endpoint_queues import Wake

# Live workers renew their own slots every second, so a restored one need only bridge that.
_RESTORED_SLOT_SECONDS = 3
_WAKES_AT_ONCE = 500


_ALL_AS_IF_DUE = select(
    *endpoints.c["id", "status", "version", "held_until", "kind"], endpoints.c.created_at.label("due_at")
).where(EXISTING_ENDPOINT)


def sweep(services: Services) -> list[str]:
    """Returns the disabled or deleted endpoints that still have deliveries waiting."""
    try:
        rows, is_paused = _read(services, schedule.WITH_WORK)
    except exc.DBAPIError as error:
        # One unreadable row ends the hopping. The relay reads each endpoint's rows apart.
        log.error("worker_fault", **logs.fault(error))
        rows, is_paused = _read(services, _ALL_AS_IF_DUE)
    now = clock.now()
    wakes = [
        Wake(
            row.id,
            (max(row.due_at, row.held_until or now, now) - now).total_seconds() * 1000,
            version=row.version,
        )
        for row in rows
        if row.status == "active" and row.kind != POLL and not is_paused
    ]
    for start in range(0, len(wakes), _WAKES_AT_ONCE):
        services.queues.wake(wakes[start : start + _WAKES_AT_ONCE])
    return [row.id for row in rows if schedule.refusal(row.status)]


def _read(services: Services, statement: Select[Any]) -> tuple[Sequence[Any], bool]:
    with services.database.read() as connection:
        rows = connection.execute(statement).all()
        return rows, bool(rows and sending.paused_at(connection))


def withdraw_stranded(services: Services, endpoint_id: str) -> bool:
    """One chunk of a stopped endpoint's backlog, unless an erasure is about to remove it anyway."""
    is_kept = select(endpoints.c.id).where(endpoints.c.id == endpoint_id, not_erased(endpoints))
    return services.database.transact(
        lambda connection: (
            bool(connection.scalar(is_kept)) and lifecycle.withdraw_from_stopped(connection, endpoint_id)
        )
    )


def rebuild(services: Services) -> None:
    """Restores the slots in use before any claim, so concurrency limits hold. Holds live in SQL."""
    leased = select(*deliveries.c["endpoint_id", "id"]).where(
        text(IS_WAITING), deliveries.c.lease_until > clock.now()
    )
    slots = []
    # Past an unreadable row it goes on without them: live workers renew their own within a second.
    with suppress(exc.DBAPIError), services.database.read() as connection:
        slots = [(row.endpoint_id, row.id) for row in connection.execute(leased)]
    services.queues.hold_slots(slots, _RESTORED_SLOT_SECONDS)
    services.queues.mark_rebuilt()
