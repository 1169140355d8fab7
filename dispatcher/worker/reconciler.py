"""Heals every gap between SQL and Redis, which share no transaction.

A lost offer, a dead worker, a wiped or rolled-back Redis: after each, SQL has work that Redis does
not know of. So the cure is always the same, to wake every endpoint that has work.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, Select, select, text

from dispatcher.common import clock, logs
from dispatcher.common.errors import Damaged
from dispatcher.common.logs import log
from dispatcher.db.isolation import each_alone
from dispatcher.db.rows import EXISTING_ENDPOINT, POLL
from dispatcher.db.tables import IS_WAITING, deliveries, endpoints
from dispatcher.engine import lifecycle, pausing, schedule
from dispatcher.engine.access import not_erased
from dispatcher.engine.services import Services
from dispatcher.queues.endpoint_queues import Wake

_SWEEP_EVERY = 1.0
# With very many endpoints waiting, sweeps are spaced out to take this share of one worker's time.
_SWEEP_SHARE = 0.05
# Live workers renew their own slots every second, so a restored one need only bridge that.
_RESTORED_SLOT_SECONDS = 3
_WAKES_AT_ONCE = 500


_ALL_AS_IF_DUE = select(
    *endpoints.c["id", "status", "version", "held_until", "kind"], endpoints.c.created_at.label("due_at")
).where(EXISTING_ENDPOINT)


class Sweeper:
    """About once a second, one of all the workers sweeps."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._due_at = 0.0
        self._stranded: list[str] = []

    def due_in(self) -> float:
        return self._due_at - time.monotonic()

    def sweep_if_first(self) -> None:
        queues, started = self._services.queues, time.monotonic()
        self._due_at = started + _SWEEP_EVERY
        if queues.try_lock("sweep", _SWEEP_EVERY * 0.9):
            self._stranded = sweep(self._services)
            if (spacing := (time.monotonic() - started) / _SWEEP_SHARE) > _SWEEP_EVERY:
                queues.extend_lock("sweep", min(spacing, 5))

    def withdraw_stranded(self) -> None:
        """Skips or cancels the backlogs that the last sweep found at disabled or deleted endpoints."""
        stranded, self._stranded = self._stranded, []

        def withdraw(endpoint_id: str) -> None:
            # Bounded, so that one long backlog cannot hold up another endpoint's.
            deadline = time.monotonic() + _SWEEP_EVERY / len(stranded)
            while self._services.database.transact(partial(_withdraw_some, endpoint_id)):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.01)

        each_alone(withdraw, stranded, "endpoint_id")


def sweep(services: Services) -> list[str]:
    """Returns the disabled or deleted endpoints that still have deliveries waiting."""
    try:
        rows, is_paused = _read(services, schedule.WITH_WORK)
    except Damaged as error:
        # One unreadable row ends the hopping. The relay reads each endpoint's rows apart.
        log.error("worker_fault", **logs.error_fields(error))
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
    return [row.id for row in rows if schedule.why_unsendable(row.status)]


def _read(services: Services, statement: Select[Any]) -> tuple[Sequence[Any], bool]:
    with services.database.read() as connection:
        rows = connection.execute(statement).all()
        return rows, bool(rows and pausing.paused_at(connection))


def _withdraw_some(endpoint_id: str, connection: Connection) -> bool:
    """Unless an erasure is about to remove them anyway."""
    is_kept = select(endpoints.c.id).where(endpoints.c.id == endpoint_id, not_erased(endpoints))
    return bool(connection.scalar(is_kept)) and lifecycle.withdraw_from_stopped(connection, endpoint_id)


def rebuild(services: Services) -> None:
    """Restores the slots in use before any claim, so concurrency limits hold. Holds live in SQL."""
    leased = select(*deliveries.c["endpoint_id", "id"]).where(
        text(IS_WAITING), deliveries.c.lease_until > clock.now()
    )
    slots = []
    # Past an unreadable row it goes on without them: live workers renew their own within a second.
    with suppress(Damaged), services.database.read() as connection:
        slots = [(row.endpoint_id, row.id) for row in connection.execute(leased)]
    services.queues.hold_slots(slots, _RESTORED_SLOT_SECONDS)
    services.queues.mark_rebuilt()
