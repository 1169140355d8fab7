"""Chores that every worker runs, and that are safe in any number. Each returns the seconds to rest."""

import time
from functools import partial

from dispatcher.core import customers, traffic
from dispatcher.core.access import SYSTEM
from dispatcher.delivery import payload_retention, reconciler, retention
from dispatcher.operations import answers, endpoint_extras, erasures, events, recoveries
from dispatcher.services import Services
from dispatcher.store.isolation import each_alone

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
    unfinished = each_alone(partial(recoveries.advance, services), running, "recovery_id")
    return time.monotonic() - started if any(unfinished) else _TICK


def advance_erasures(services: Services) -> float:
    started = time.monotonic()
    with services.database.read() as connection:
        running = erasures.unfinished(connection)

    def advance(customer_id: str) -> bool:
        return services.database.transact(partial(erasures.remove_some, customer_id))

    return time.monotonic() - started if any(each_alone(advance, running, "customer")) else _TICK


def apply_retention(services: Services) -> float:
    period = min(_RETENTION_EVERY, max(customers.retention(services.settings).payloads * 86400, _TICK))
    if services.queues.take_turn("retention", period * 0.9):
        traffic.thin_out(services)
        services.database.in_chunks(events.erase_due)
        services.database.in_chunks(partial(endpoint_extras.announce_expiries, services))
        services.database.in_chunks(answers.forget_old)
        retention.remove_expired(services)
        payload_retention.erase_expired(services)
    return period
