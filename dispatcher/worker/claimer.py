"""A worker's claim loop, and the count of its slots. It claims from the shards in rounds."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gevent
from gevent.event import Event
from gevent.lock import Semaphore

from dispatcher.engine.services import Services
from dispatcher.queues.endpoint_queues import Claim, Claimed, OtherShards, Release, ShardQueues
from dispatcher.queues.shard_shares import ShardShares
from dispatcher.queues.shards import at_once
from dispatcher.worker.loop import REST_AFTER_ERROR, Loop, sooner
from dispatcher.worker.progress import Progress
from dispatcher.worker.reconciler import Rebuilder

_POLL_SECONDS = 0.25
# An idle worker waits for a wakeup, and polls only in case another worker got it and could not act.
_IDLE_POLL_SECONDS = 1.0
_JOBS_A_ROUND = 50
# More than claims that are made at once can take, though none knows of the slots that the others are taking.
_AMPLE_SLOTS = 1000


@dataclass
class _Work:
    """What the worker has of one shard."""

    # By `id`, since after a wipe an equal claim may be made while the first still runs.
    running: dict[int, Claim] = field(default_factory=dict)
    releases: list[Release] = field(default_factory=list)
    due_at: float = 0
    rests_until: float = 0
    is_claiming: bool = False
    # So that renewing a slot in Redis cannot undo its release.
    lock: Semaphore = field(default_factory=Semaphore)

    def is_free(self, now: float) -> bool:
        return not self.is_claiming and self.rests_until <= now


class Claimer:
    """`perform` runs a job, and returns None if its slot in Redis is to expire rather than be released.

    `may_claim` is clear while jobs wait for their leases. `wake_relay` gets a shard and a delay.
    """

    def __init__(
        self,
        services: Services,
        progress: Progress,
        may_claim: Event,
        perform: Callable[[Claim], Release | None],
        wake_relay: Callable[[ShardQueues, float], None],
        report: Callable[[Exception], None],
    ) -> None:
        self._queues, self._settings, self._progress = services.queues, services.settings, progress
        self._may_claim, self._perform, self._wake_relay = may_claim, perform, wake_relay
        self._report, self._rebuilder, self._shares = report, Rebuilder(services), ShardShares()
        self._work: defaultdict[ShardQueues, _Work] = defaultdict(_Work)
        self._slots_used = self._slots_deferred = 0
        self._slots_by_customer: Counter[str] = Counter()
        # The jobs of the round that is under way. They start together, and so share a statement.
        self._unstarted: list[tuple[ShardQueues, Claim]] | None = None
        self.stopping, self.drained = Event(), Event()
        self.loop = Loop(self._step, report)

    def has_room(self) -> bool:
        return not self.stopping.is_set() and self._slots_used < self._settings.worker_slots

    def is_due(self, shard: ShardQueues) -> bool:
        return self._work[shard].due_at <= time.monotonic()

    def wake(self, shard: ShardQueues) -> None:
        self._work[shard].due_at = 0
        self.loop.wake()

    def renew_slots(self, shard: ShardQueues) -> None:
        work = self._work[shard]
        with work.lock:
            held = [(each.endpoint, each.delivery) for each in work.running.values()]
            shard.hold_slots(held, self._settings.lease)

    def release_the_rest(self) -> None:
        """After the loop has ended."""
        unsent = {shard: work.releases for shard, work in self._work.items() if work.releases}
        at_once({each: partial(each.claim, unsent[each], 0, {}, 0, 0) for each in unsent}, waits_for_all=True)

    def _step(self) -> float:
        if self.stopping.is_set() and not self._slots_used:
            if not any(each.is_claiming for each in self._work.values()):  # No claim can be on its way.
                self.drained.set()
            return _POLL_SECONDS
        # Claims that piled up behind a slow database would go out in a burst, over their rate limit.
        if not self._may_claim.wait(_POLL_SECONDS):
            return 0
        self._go_round()
        if not self.has_room():
            return _POLL_SECONDS
        planned = (max(each.due_at, each.rests_until) for each in self._work.values() if not each.is_claiming)
        return max(min(planned, default=time.monotonic() + _POLL_SECONDS) - time.monotonic(), 0)

    def _go_round(self) -> None:
        now, shares = time.monotonic(), self._shares
        free = [each for each in self._queues.shards() if self._work[each].is_free(now)]
        due = [each for each in free if self._work[each].due_at <= now]
        if not due:
            return
        blocked = [each for each in free if each not in due and shares.is_anyone_blocked(each)]
        self._unstarted = []
        ordered = shares.start_round(due + blocked)
        is_ample = self._settings.worker_slots - self._slots_used >= _AMPLE_SLOTS
        for together in [ordered] if is_ample else [[each] for each in ordered]:
            asked = [each for each in together if self.has_room() or self._work[each].releases]
            for shard in asked:
                self._work[shard].is_claiming = True
            at_once({each: partial(self._claim_from, each, shares.others(each)) for each in asked})
        unstarted, self._unstarted = self._unstarted, None
        self._start(unstarted)

    def _claim_from(self, shard: ShardQueues, others: OtherShards) -> None:
        """If the shard is slow, this outlasts its round."""
        work = self._work[shard]
        try:
            with self._progress.watching("claim"):
                claimed = self._call(shard, work, others)
            self._shares.note(shard, claimed)
            if claimed:
                self._accept(shard, claimed)
        except Exception as error:
            self._shares.note(shard, None)
            self._report(error)
            work.due_at, work.rests_until = 0, time.monotonic() + REST_AFTER_ERROR
        finally:
            work.is_claiming = False
        if self._unstarted is None:
            self.loop.wake()

    def _call(self, shard: ShardQueues, work: _Work, others: OtherShards) -> Claimed | None:
        """One call to Redis gives back the slots of finished jobs, and claims more."""
        if shard.may_have_lost_data:
            self._rebuilder.rebuild(shard)
        work.due_at, releases = math.inf, list(work.releases)
        with work.lock:
            claimed = shard.claim(
                releases,
                _JOBS_A_ROUND if self.has_room() else 0,
                self._slots_by_customer,
                self._settings.worker_slots,
                self._settings.lease,
                self._slots_deferred,
                others,
            )
        del work.releases[: len(releases)]
        if claimed is None:
            shard.may_have_lost_data, work.due_at = True, 0
        return claimed

    def _accept(self, shard: ShardQueues, claimed: Claimed) -> None:
        work = self._work[shard]
        for claim in claimed.claims:
            work.running[id(claim)] = claim
            self._count_slots(claim, +claim.weight)
        jobs = [(shard, claim) for claim in claimed.claims]
        if self._unstarted is None:
            self._start(jobs)
        else:
            self._unstarted += jobs
        if claimed.next_relay_in is not None:
            self._wake_relay(shard, claimed.next_relay_in)
        is_idle = not self._slots_used and claimed.next_claim_in is None
        poll = _IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS
        work.due_at = min(work.due_at, time.monotonic() + sooner(claimed.next_claim_in, poll))

    def _start(self, jobs: list[tuple[ShardQueues, Claim]]) -> None:
        for shard, claim in jobs:
            gevent.spawn_raw(self._run, shard, claim)
        gevent.sleep(0)  # Lets those jobs ask for their leases, before the next claim looks.

    def _run(self, shard: ShardQueues, claim: Claim) -> None:
        work = self._work[shard]
        if release := self._perform(claim):
            work.releases.append(release)
        del work.running[id(claim)]
        self._count_slots(claim, -claim.weight)
        self.wake(shard)

    def _count_slots(self, claim: Claim, change: int) -> None:
        self._slots_used += change
        self._slots_deferred += change if claim.is_deferred else 0
        self._slots_by_customer[claim.customer] += change
        if not self._slots_by_customer[claim.customer]:
            del self._slots_by_customer[claim.customer]
