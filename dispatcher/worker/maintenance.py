"""Chores that every worker runs, and that are safe in any number. Each returns the seconds to rest."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from dispatcher.db.isolation import each_alone
from dispatcher.engine import batches, customers, traffic
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.services import Services
from dispatcher.operations.customers import erasures
from dispatcher.operations.deliveries import expiry, recoveries, recovery_stages
from dispatcher.operations.endpoints import certificate_warnings, rechecking
from dispatcher.operations.events import events
from dispatcher.operations.installation import old_rows
from dispatcher.operations.svix import idempotent_responses
from dispatcher.worker import payload_retention, reconciler, retention

_TICK = 1.0
# With very many endpoints waiting, sweeps are spaced out to take this share of one worker's time.
_SWEEP_SHARE = 0.05
_RETENTION_EVERY = 60.0


def reconcile(services: Services) -> float:
    if not services.queues.take_turn("sweep", _TICK * 0.9):
        return _TICK
    started = time.monotonic()
    stranded = reconciler.sweep(services)
    if (spacing := (time.monotonic() - started) / _SWEEP_SHARE) > _TICK:
        services.queues.extend_turn("sweep", min(spacing, 5))

    def withdraw(endpoint_id: str) -> None:
        # Bounded, so that one long backlog cannot hold up the next sweep.
        deadline = time.monotonic() + _TICK / len(stranded)
        while reconciler.withdraw_stranded(services, endpoint_id) and time.monotonic() < deadline:
            time.sleep(0.01)

    each_alone(withdraw, stranded, "endpoint_id")
    return _TICK


def advance_recoveries(services: Services) -> float:
    """A chunk of each in turn, then as long a rest, which leaves the database to live traffic."""
    started = time.monotonic()
    running = [each.id for each in recoveries.running(services, SYSTEM)]
    unfinished = each_alone(partial(recovery_stages.advance, services), running, "recovery_id")
    return time.monotonic() - started if any(unfinished) else _TICK


def advance_erasures(services: Services) -> float:
    return _advance_each(services, erasures.unfinished, erasures.remove_some, "customer")


def advance_rechecks(services: Services) -> float:
    return _advance_each(
        services, rechecking.unfinished, partial(rechecking.cancel_some, SYSTEM), "endpoint_id"
    )


def _advance_each(
    services: Services,
    unfinished: Callable[[Connection], list[str]],
    do_some: Callable[[str, Connection], bool],
    field: str,
) -> float:
    started = time.monotonic()
    with services.database.read() as connection:
        running = unfinished(connection)

    def advance(row_id: str) -> bool:
        return services.database.transact(partial(do_some, row_id))

    return time.monotonic() - started if any(each_alone(advance, running, field)) else _TICK


def rewrite_old_rows(services: Services) -> float:
    with services.database.read() as connection:
        is_due = old_rows.is_due(connection)
    if is_due:
        services.database.in_chunks(partial(old_rows.rewrite_some, services.encryptor))
    services.database.in_chunks(batches.fill_in_ids)
    return _RETENTION_EVERY


# The warning comes before the retention that it warns of.
_RETENTION_TASKS: dict[str, Callable[[Services], object]] = {
    "traffic": traffic.thin_out,
    "erase_at": lambda services: services.database.in_chunks(events.erase_due),
    "certificates": certificate_warnings.announce,
    "answers": lambda services: services.database.in_chunks(idempotent_responses.forget_old),
    "expiry_warnings": expiry.warn,
    "events": retention.remove_expired,
    "payloads": payload_retention.erase_expired,
}


def apply_retention(services: Services) -> float:
    """One task's failure stops no other."""
    period = min(_RETENTION_EVERY, max(customers.retention(services.settings).payloads * 86400 / 4, _TICK))
    if services.queues.take_turn("retention", period * 0.9):
        each_alone(lambda name: _RETENTION_TASKS[name](services), list(_RETENTION_TASKS), "task")
    return period
