"""An RQ worker that serves every endpoint's queue and runs many jobs at once, on gevent.

It has four loops:

    claim        takes jobs from the queues, and starts a greenlet for each
    relay        fills the queues from SQL
    heartbeat    tells Redis that the worker lives, and between beats waits for wakeups
    maintenance  starts the background tasks that are due, such as the sweep for work that Redis has missed
"""

import os
import signal
import socket
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import gevent
from gevent.event import Event
from gevent.lock import Semaphore
from redis import RedisError
from rq import worker_registration
from rq.serializers import JSONSerializer
from rq.worker import BaseWorker, WorkerStatus

from dispatcher.common import clock, logs
from dispatcher.common.errors import Misconfigured, Unavailable
from dispatcher.common.logs import log
from dispatcher.db import migrate
from dispatcher.destinations.interface import IDLE_SECONDS
from dispatcher.engine.send import Sender
from dispatcher.engine.services import Services
from dispatcher.queues import redis_status
from dispatcher.queues.endpoint_queues import PREFIX, WORKERS_QUEUE, Claim, Release
from dispatcher.serving.shutdown import DRAIN_SECONDS
from dispatcher.worker import maintenance, reconciler, relay
from dispatcher.worker.deliver import DeliveryJob
from dispatcher.worker.leases import Leases
from dispatcher.worker.loop import Loop
from dispatcher.worker.maintenance import Maintenance, Task
from dispatcher.worker.progress import Progress
from dispatcher.worker.recorder import Recorder

_POLL_SECONDS = 0.25
# An idle worker waits for a wakeup, and polls only in case another worker got it and could not act.
_IDLE_POLL_SECONDS = 1.0
# A lone event goes at once, and steady traffic shares its claims and leases, for the benchmark row `cpu`.
_BETWEEN_WAKEUPS = 0.03
_CLAIMS_AT_ONCE = 50
_PRESUMED_DEAD_AFTER = 10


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
        self._services, self._settings, self._queues = services, services.settings, services.queues
        self.progress = Progress(limit=services.settings.lease)
        self._leases = Leases(services, self.progress)
        self._sender = Sender(services)
        self._sender.destinations.prepare()
        self._recorder = Recorder(services, self.progress)
        self._sweeper = reconciler.Sweeper(services)
        self._jobs: set[DeliveryJob] = set()
        self._releases: list[Release] = []
        self._slots_used = self._slots_deferred = 0
        self._slots_by_customer: Counter[str] = Counter()
        # So that renewing a slot in Redis cannot undo its release.
        self._slots_lock = Semaphore()
        self._needs_rebuild = False
        self._stalled: list[str] = []
        self._wrong_schema: Misconfigured | None = None
        self._stopping, self._drained = Event(), Event()
        self._stopping_since = 0.0
        self._claim_loop = Loop(self._claim, self._report)
        self._relay_loop = Loop(self._relay, self._report)

    @property
    def connection_timeout(self) -> int:
        """RQ would raise the socket timeout to minutes, for a blocking pop that we do not make."""
        return 0

    def run(self) -> None:
        """The first signal drains; the second stops at once."""
        for number in (signal.SIGTERM, signal.SIGINT):
            gevent.signal_handler(number, self._on_signal)
        own_tasks = [
            # Not with the heartbeat, since a lease must outlast a Redis that hangs.
            Task(self._renew_leases, every=self._settings.lease / 4, is_urgent=True),
            Task(self._sweep, every=reconciler.SWEEP_EVERY, is_urgent=True),
            Task(self._sweeper.withdraw_stranded, every=1),
            Task(self._report_stalls, every=1),
            Task(self._check_database, every=5, is_urgent=True),
        ]
        tasks = Maintenance(own_tasks + maintenance.tasks(self._services), self._report)
        heartbeat = Loop(self._heartbeat, self._report)
        starting_tasks = Loop(tasks.start_due_tasks, self._report)
        loops = [
            gevent.spawn(each.run) for each in (heartbeat, self._claim_loop, self._relay_loop, starting_tasks)
        ]
        log.info("worker_started", name=self.name, pid=self.pid)
        self._stopping.wait()
        self._drained.wait(DRAIN_SECONDS)
        with suppress(gevent.Timeout):  # One may be slow to clean up, as on a database that hangs.
            gevent.killall([*loops, *tasks.running], timeout=1)
        try:
            self._queues.claim(self._releases, 0, {}, 0, 0)
            self.register_death()  # type: ignore[no-untyped-call]
        except RedisError as error:
            log.warning("redis_unavailable", reason=str(error))
        log.info("worker_stopped", name=self.name, abandoned=len(self._jobs))
        if self._wrong_schema:
            raise self._wrong_schema

    def _on_signal(self) -> None:
        if not self._stopping.is_set():
            self._stopping_since = time.monotonic()
            self._stopping.set()
            log.info("worker_draining", name=self.name, in_flight=len(self._jobs))
        # A terminal and a supervisor may both pass on the same Ctrl-C.
        elif time.monotonic() - self._stopping_since > 1:
            self._drained.set()
        self._claim_loop.wake()

    def _report(self, error: Exception) -> None:
        if isinstance(error, RedisError):
            self._queues.note_failure(error)
            self._needs_rebuild = True  # It may come back from an old snapshot, which looks whole.
        elif not isinstance(error, Unavailable):
            log.error("worker_fault", **logs.error_fields(error))

    def _has_room(self) -> bool:
        return not self._stopping.is_set() and self._slots_used < self._settings.worker_slots

    def _claim(self) -> float:
        """One call to Redis gives back the slots of finished jobs, and claims more."""
        if self._stopping.is_set() and not self._jobs:  # Here, where no claim can be on its way.
            self._drained.set()
            return _POLL_SECONDS
        # Claims that piled up behind a slow database would go out in a burst, over their rate limit.
        if not self._leases.nobody_waits.wait(_POLL_SECONDS):
            return 0
        slots, has_room, releases = self._settings.worker_slots, self._has_room(), list(self._releases)
        if not (has_room or releases):
            return _POLL_SECONDS
        most = _CLAIMS_AT_ONCE if has_room else 0
        with self.progress.watching("claim"):
            if self._needs_rebuild:
                reconciler.rebuild(self._services)
                self._needs_rebuild = False
            with self._slots_lock:
                claimed = self._queues.claim(
                    releases, most, self._slots_by_customer, slots, self._settings.lease, self._slots_deferred
                )
        del self._releases[: len(releases)]
        if claimed is None:
            self._needs_rebuild = True
            return 0
        for claim in claimed.claims:
            job = DeliveryJob(claim, self._services, self._leases, self._sender, self._recorder)
            self._jobs.add(job)
            self._count_slots(claim, +claim.weight)
            gevent.spawn_raw(self._perform, job)
        gevent.sleep(0)  # Lets those jobs ask for their leases, before the next claim looks.
        if claimed.next_relay_in is not None:
            self._relay_loop.wake(within=claimed.next_relay_in)
        is_idle = not self._jobs and claimed.next_claim_in is None and has_room
        poll = _IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS
        return _sooner(claimed.next_claim_in if has_room else None, poll)

    def _perform(self, job: DeliveryJob) -> None:
        try:
            self._releases.append(job.perform())
            self.successful_job_count += 1
        except Exception as error:
            # Its slot is left to expire, which spaces out the tries.
            self.failed_job_count += 1
            log.error("worker_fault", delivery_id=job.claim.delivery, **logs.error_fields(error))
        self._jobs.remove(job)
        self._count_slots(job.claim, -job.claim.weight)
        self._claim_loop.wake()

    def _count_slots(self, claim: Claim, change: int) -> None:
        self._slots_used += change
        self._slots_deferred += change if claim.is_deferred else 0
        self._slots_by_customer[claim.customer] += change
        if not self._slots_by_customer[claim.customer]:
            del self._slots_by_customer[claim.customer]

    def _relay(self) -> float:
        """Every claim learns when the relay is next needed, and wakes it."""
        with self.progress.watching("relay"):
            queued, wait = relay.fill_due_queues(self._services)
        if queued:
            self._claim_loop.wake()
        return _sooner(wait, _IDLE_POLL_SECONDS)

    def _sweep(self) -> None:
        with self.progress.watching("sweep"):
            self._sweeper.sweep_if_first()

    def _heartbeat(self) -> float:
        next_beat = time.monotonic() + min(1, self._settings.lease / 4)
        with self._slots_lock:
            held = [(job.claim.endpoint, job.claim.delivery) for job in self._jobs]
            self._queues.hold_slots(held, self._settings.lease)
        self._register()
        for destination in self._sender.destinations.values():
            destination.close_idle(IDLE_SECONDS)
        # A worker without room leaves the wakeups to others. To Redis, a wait of 0 ms has no end.
        while self._has_room() and (left := next_beat - time.monotonic()) > 0.01:
            if wakeup := self._queues.wait_for_wakeup(left):
                self._claim_loop.wake()  # For either, or the relay's would always hide the claim's.
                if wakeup == "relay":
                    self._relay_loop.wake()
                gevent.sleep(_BETWEEN_WAKEUPS)
        return max(next_beat - time.monotonic(), 0)

    def _register(self) -> None:
        """Afresh each time, since Redis may have been wiped."""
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

    def _renew_leases(self) -> None:
        self._leases.renew(job.lease for job in self._jobs if job.lease)

    def _check_database(self) -> None:
        """Even while idle, so that a standby or another release's migration is noticed."""
        with self.progress.watching("database"):
            self._services.database.require_primary()
            try:
                migrate.require_current(self._services.database, "sender")
            except migrate.Superseded as problem:
                self._wrong_schema = problem
                self._stopping.set()

    def _report_stalls(self) -> None:
        """In SQL too, since a worker that cannot reach Redis cannot say so there."""
        before, self._stalled = self._stalled, self.progress.stalled()
        if self._stalled:
            self._services.metrics.count("dispatcher_stalled_seconds")
        if self._stalled != before:
            event = "worker_stalled" if self._stalled else "worker_recovered"
            log.warning(event, steps=self._stalled or before)


def _sooner(wait: float | None, poll: float) -> float:
    return poll if wait is None else min(wait, poll)
