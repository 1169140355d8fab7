"""An RQ worker that serves every endpoint's queue and runs many jobs at once, on gevent."""

import math
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import gevent
from gevent.event import Event
from redis import RedisError
from rq import worker_registration
from rq.serializers import JSONSerializer
from rq.worker import BaseWorker, WorkerStatus

from dispatcher.common import clock, logs
from dispatcher.common.errors import Misconfigured
from dispatcher.common.logs import log
from dispatcher.db import migrate
from dispatcher.db.isolation import isolating
from dispatcher.destinations.interface import IDLE_SECONDS
from dispatcher.engine import lifecycle
from dispatcher.engine.services import Services
from dispatcher.queues import redis_status
from dispatcher.queues.endpoint_queues import PREFIX, WORKERS_QUEUE, Release
from dispatcher.serving.shutdown import DRAIN_SECONDS
from dispatcher.worker import maintenance, reconciler, relay
from dispatcher.worker.courier import Courier
from dispatcher.worker.deliver import DeliveryJob
from dispatcher.worker.loop import Loop
from dispatcher.worker.progress import Progress

_POLL_SECONDS = 0.25
# An idle worker waits for a bell, and polls only in case another heard it and could not act.
_IDLE_POLL_SECONDS = 1.0
# Every claim learns when the relay is next needed, and rouses it.
_RELAY_POLL_SECONDS = 5.0
_CLAIMS_AT_ONCE = 50
# A worker that fills up is opening connections to endpoints that hang. Other jobs wait out each such
# round, so the rounds get shorter.
_CLAIMS_WHEN_FILLING = 10
_FILLING_FROM = 0.15
_PRESUMED_DEAD_AFTER = 10
_CHECK_DATABASE_EVERY = 5.0


class Worker(BaseWorker):
    def __init__(self, services: Services) -> None:
        super().__init__(
            [WORKERS_QUEUE],
            f"{PREFIX}{os.urandom(8).hex()}",
            connection=services.queues.redis,
            serializer=JSONSerializer,
            prepare_for_work=False,
        )
        self.hostname, self.pid, self.birth_date = socket.gethostname(), os.getpid(), clock.now()
        self._services = services
        self.progress = Progress(patience=services.settings.lease)
        self._stalled: list[str] = []
        self._refusal: Misconfigured | None = None
        self._courier = Courier(services, self.progress)
        self._courier.sender.destinations.prepare()
        self._jobs: set[DeliveryJob] = set()
        self._releases: list[Release] = []
        self._slots_used = 0
        self._held: Counter[str] = Counter()
        self._loading = 0
        self._claim_awaits_load = False
        self._needs_rebuild = False
        self._beaten_at = -math.inf
        self._stopping = Event()
        self._drained = Event()
        self._claiming = self._watched_loop("claim", self._claim)
        self._relaying = self._watched_loop("relay", self._relay)

    @property
    def connection_timeout(self) -> int:
        """RQ would raise the socket timeout to minutes, for a blocking pop that we do not make."""
        return 0

    def run(self) -> None:
        """The first signal drains; the second stops at once."""
        for number in (signal.SIGTERM, signal.SIGINT):
            gevent.signal_handler(number, self._on_signal)
        chores = (
            maintenance.advance_recoveries,
            maintenance.advance_erasures,
            maintenance.advance_rechecks,
            maintenance.apply_retention,
            maintenance.rewrite_old_rows,
        )
        steps: list[Callable[[], float]] = [partial(chore, self._services) for chore in chores]
        steps += [self._listen, self._renew_leases, self._report_stalls]
        if self._services.settings.smtp_url:
            from dispatcher.worker.email.sender import EmailSender

            steps.append(EmailSender(self._services).do_round)
        loops = [self._claiming, self._relaying, *(Loop(step, self._on_redis_error) for step in steps)]
        loops.append(self._watched_loop("reconcile", partial(maintenance.reconcile, self._services)))
        loops.append(self._watched_loop("database", self._check_database))
        for loop in loops:
            loop.greenlet.start()
        log.info("worker_started", name=self.name, pid=self.pid)
        self._stopping.wait()
        self._drained.wait(DRAIN_SECONDS)
        gevent.killall([loop.greenlet for loop in loops], timeout=1)
        try:
            self._services.queues.claim(self._releases, 0, {}, 0, 0)
            self.register_death()  # type: ignore[no-untyped-call]
        except RedisError as error:
            log.warning("redis_unavailable", reason=str(error))
        log.info("worker_stopped", name=self.name, abandoned=len(self._jobs))
        if self._refusal:
            raise self._refusal

    def _watched_loop(self, name: str, step: Callable[[], float]) -> Loop:
        return Loop(partial(self.progress.watch, name, step), self._on_redis_error)

    def _on_signal(self) -> None:
        if not self._stopping.is_set():
            self._shutdown_requested_date = clock.now()
            self._stopping.set()
            log.info("worker_draining", name=self.name, in_flight=len(self._jobs))
        # A terminal and a supervisor may both pass on the same Ctrl-C.
        is_second = (clock.now() - (self._shutdown_requested_date or clock.now())).total_seconds() > 1
        if is_second:
            self._drained.set()
        self._claiming.rouse()

    def _on_redis_error(self, error: RedisError) -> None:
        self._services.queues.note_failure(error)
        self._distrust_redis()

    def _distrust_redis(self) -> None:
        """It may come back from an old snapshot, which looks whole."""
        self._needs_rebuild = True
        self._beaten_at = -math.inf

    def _claim(self) -> float:
        """Slots are taken, renewed and given back here alone, so a renewal cannot undo a release."""
        settings, queues = self._services.settings, self._services.queues
        if self._stopping.is_set() and not self._jobs:  # Here, where no claim can be on its way.
            self._drained.set()
            return _POLL_SECONDS
        between_beats = min(1, settings.lease / 4) if self._jobs else _PRESUMED_DEAD_AFTER / 3
        if time.monotonic() - self._beaten_at >= between_beats:
            self._beat()
        if self._needs_rebuild:
            reconciler.rebuild(self._services)
            self._needs_rebuild = False
        # Claims that piled up behind a slow database would go out in a burst, over their rate limit.
        has_room = (
            not self._loading and not self._stopping.is_set() and self._slots_used < settings.worker_slots
        )
        releases, self._claim_awaits_load = list(self._releases), bool(self._loading)
        if not has_room and (self._loading or not releases):
            return _POLL_SECONDS
        is_filling = self._slots_used > settings.worker_slots * _FILLING_FROM
        most = (_CLAIMS_WHEN_FILLING if is_filling else _CLAIMS_AT_ONCE) if has_room else 0
        claimed = queues.claim(releases, most, self._held, settings.worker_slots, settings.lease)
        del self._releases[: len(releases)]
        if claimed is None:
            self._distrust_redis()
            return 0
        for claim in claimed.claims:
            self._start(DeliveryJob(claim, self._courier, self._on_loaded))
        if claimed.next_relay_in is not None:
            self._relaying.rouse(within=claimed.next_relay_in)
        is_idle = not self._jobs and claimed.next_claim_in is None and not self._stopping.is_set()
        poll = _IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS
        return _sooner(claimed.next_claim_in if has_room else None, poll)

    def _start(self, job: DeliveryJob) -> None:
        self._jobs.add(job)
        self._hold(job.claim.customer, job.claim.weight)
        self._loading += 1
        gevent.spawn_raw(self._perform, job)

    def _perform(self, job: DeliveryJob) -> None:
        try:
            self._releases.append(job.run())
            self.successful_job_count += 1
        except Exception as error:
            # Not even its fault could be written. Its slot is left to expire, which spaces out the tries.
            self.failed_job_count += 1
            log.error("worker_fault", delivery_id=job.claim.delivery, **logs.fault(error))
        self._jobs.remove(job)
        self._hold(job.claim.customer, -job.claim.weight)
        self._claiming.rouse()

    def _hold(self, customer: str, slots: int) -> None:
        self._slots_used += slots
        self._held[customer] += slots
        if not self._held[customer]:
            del self._held[customer]

    def _on_loaded(self) -> None:
        self._loading -= 1
        if not self._loading and self._claim_awaits_load:
            self._claiming.rouse()

    def _beat(self) -> None:
        """Registers afresh each time, since Redis may have been wiped."""
        lease = self._services.settings.lease
        self._services.queues.hold_slots(
            [(job.claim.endpoint, job.claim.delivery) for job in self._jobs], lease
        )
        self.last_heartbeat = clock.now()
        counts: dict[Any, Any] = {
            "successful_job_count": self.successful_job_count,
            "failed_job_count": self.failed_job_count,
            redis_status.STALLED: int(bool(self._stalled)),
        }
        with self.connection.pipeline() as pipeline:
            pipeline.hset(self.key, mapping={**self.serialize(), **counts})
            self.set_state((WorkerStatus.BUSY if self._jobs else WorkerStatus.IDLE).value, pipeline)
            pipeline.expire(self.key, _PRESUMED_DEAD_AFTER)
            pipeline.sadd(self.queues[0].redis_queues_keys, self.queues[0].key)
            worker_registration.register(self, pipeline)
            pipeline.execute()
        self._beaten_at = time.monotonic()
        for destination in self._courier.sender.destinations.values():
            destination.tidy(IDLE_SECONDS)

    def _relay(self) -> float:
        queued, wait = relay.fill_due_queues(self._services)
        if queued:
            self._claiming.rouse()
        return _sooner(wait, _RELAY_POLL_SECONDS)

    def _listen(self) -> float:
        if self._stopping.is_set() or self._slots_used >= self._services.settings.worker_slots:
            return _POLL_SECONDS  # Leaves the bell to a worker that can act on it.
        if step := self._services.queues.wait_for_bell(4):
            (self._relaying if step == "relay" else self._claiming).rouse()
        return 0

    def _renew_leases(self) -> float:
        length = self._services.settings.lease
        soon = clock.after(length * 3 / 4)
        leases = (each for job in self._jobs if job.lease for each in (job.lease, *job.lease.companions))
        if aging := [each for each in leases if each.until < soon]:
            ends = isolating(partial(lifecycle.renew, self._services.database, length), aging)
            for lease, until in zip(aging, ends, strict=True):
                # A row that cannot be written shows when it is recorded.
                if not isinstance(until, Exception):
                    lease.until = until
        return length / 4

    def _check_database(self) -> float:
        """Even while idle, so that a standby or a newer release's migration is noticed."""
        self._services.database.require_primary()
        try:
            migrate.require_current(self._services.database, "sender")
        except migrate.Superseded as refusal:
            self._refusal = refusal
            self._stopping.set()
        return _CHECK_DATABASE_EVERY

    def _report_stalls(self) -> float:
        """In SQL too, since a worker that cannot reach Redis cannot say so there."""
        before, self._stalled = self._stalled, self.progress.stalled()
        if self._stalled:
            self._services.metrics.count("dispatcher_stalled_seconds")
        if self._stalled != before:
            self._beaten_at = -math.inf
            log.warning(
                "worker_stalled" if self._stalled else "worker_recovered", steps=self._stalled or before
            )
        return 1


def _sooner(wait: float | None, poll: float) -> float:
    return poll if wait is None else min(wait, poll)
