"""Each fault, with its repair. None of them tells the dispatcher to recover."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import psycopg
from redis.crc import key_slot
from sqlalchemy import case, select

from bench.gameday.traffic import Traffic
from dispatcher.common import clock
from dispatcher.db.tables import deliveries
from dispatcher.queues.nodes import TAGS
from tests.support.cluster import RedisCluster
from tests.support.faults import Address, damage_row, replica_of
from tests.support.plumbing import PgBouncer, WatchedRedis
from tests.support.processes import Process, is_listening, unwritable_files
from tests.support.servers import Postgres, Redis, send_until_accepted
from tests.support.stack import Stack
from tests.support.waiting import wait_for

# For a killed worker's deliveries to resume, and for a worker to drain.
_MOST_SECONDS = 30
_SECONDS_TO_HEAL = 10


class Fault(NamedTuple):
    name: str
    inject: Callable[[], str | None]
    # For how long the traffic around it should last.
    seconds: float
    may_reject_emits: bool = False
    # Emits may be rejected with the code `locked`, and with no other.
    may_hold_a_lock: bool = False


class Addresses(NamedTuple):
    postgres: Address
    redis: Address


class Faults:
    def __init__(
        self,
        stack: Stack,
        traffic: Traffic,
        postgres: Postgres | None,
        addresses: Addresses,
        worker_command: Sequence[str],
        outage: float,
        seed: int,
        pooler: PgBouncer | None,
        replicated: WatchedRedis | RedisCluster | None,
    ) -> None:
        self._stack, self._postgres, self._command, self._outage = stack, postgres, worker_command, outage
        self._addresses, self._pooler, self._replicated = addresses, pooler, replicated
        self._traffic, self._redis = traffic, replicated or stack.redis
        self.damaged: str | None = None
        self._chance = random.Random(seed)
        self._lease = stack.services.settings.lease
        self._workers = stack.add_workers(2, worker_command)
        # By (endpoint, event): in flight when a worker was lost. Only these may arrive after a 2xx.
        self.interrupted: Counter[tuple[str, str]] = Counter()
        self.failures: list[str] = []
        self._excused: list[dict[str, str]] = []

    def shuffled(self) -> list[Fault]:
        faults = [
            Fault("a worker is killed", self._kill_worker, self._lease + 1),
            Fault(
                "a worker freezes past its lease",
                self._freeze_worker,
                self._lease + 2,
                may_hold_a_lock=self._postgres is not None,  # On SQLite it is frozen outside any write.
            ),
            Fault("a worker gets SIGTERM", self._terminate_worker, 2),
            Fault("Redis restarts empty", lambda: self._stop_redis(0), 2),
            Fault("Redis returns to an old snapshot", self._roll_redis_back, 4),
            Fault(
                f"Redis is down for {self._outage:g} s",
                lambda: self._stop_redis(self._outage),
                self._outage + 1,
            ),
            Fault("Redis switches over", self._switch_redis_over, 3),
            Fault("a delivery's row is damaged", self._damage_row, 2),
            Fault("the web server is killed", self._kill_web, 2, may_reject_emits=True),
            Fault("the database's disk takes no writes", self._fill_disk, 4, may_reject_emits=True),
        ]
        if self._postgres:
            faults.append(Fault("PostgreSQL crashes", self._crash_postgres, 3, may_reject_emits=True))
            name, seconds = "PostgreSQL runs out of connections", self._lease / 3 + 4
            faults.append(Fault(name, self._take_connections, seconds, may_reject_emits=True))
            # Made now, since on a busy machine the fault's traffic would be over before it was ready.
            standby = self._stack.enter_context(Postgres(standby_of=self._postgres))
            fail_over = partial(self._fail_postgres_over, standby)
            faults.append(Fault("PostgreSQL fails over", fail_over, 4, may_reject_emits=True))
        if self._pooler:
            faults.append(Fault("PgBouncer is killed", self._kill_pooler, 3, may_reject_emits=True))
        if self._replicated:
            faults.append(Fault("Redis's primary is killed", lambda: self._lose_primary(signal.SIGKILL), 6))
            faults.append(Fault("Redis's primary freezes", lambda: self._lose_primary(signal.SIGSTOP), 10))
        if isinstance(watched := self._replicated, WatchedRedis):
            faults.append(Fault("every Sentinel is down", lambda: self._stop_sentinels(watched), 4))
        if isinstance(cluster := self._replicated, RedisCluster):
            faults.append(Fault("the cluster is resharded", lambda: self._reshard(cluster), 6))
            faults.append(Fault("one primary is flushed", self._flush_one_primary, 2))
        self._chance.shuffle(faults)
        # Last, with a backlog and no later emit to wake the workers: only the reconciler can find that work.
        return [*faults, Fault("Redis is flushed", self._flush_redis, 0)]

    def raised(self) -> Counter[str]:
        """The exceptions in attempts that no fault explains."""
        lines = (line for line in self._stack.logged("delivery_fault") if line not in self._excused)
        return Counter(line["exception"] for line in lines if line["delivery_id"] != self.damaged)

    def unrecorded(self, endpoint_ids: set[str]) -> int:
        """The most requests to these endpoints whose results a fault may have kept out of the database."""
        lost = sum(count for (endpoint, _), count in self.interrupted.items() if endpoint in endpoint_ids)
        return lost + len(self._excused)

    def _leases(self) -> set[tuple[str, str, str]]:
        leased = select(*deliveries.c["endpoint_id", "event_id", "lease_id"]).where(
            deliveries.c.next_attempt_at.is_not(None), deliveries.c.lease_id.is_not(None)
        )
        with self._stack.services.database.read() as connection:
            return {tuple(row) for row in connection.execute(leased)}

    def _outlasted_leases(self) -> set[tuple[str, str, int]]:
        """The deliveries whose leases have run out, and how often."""
        times = deliveries.c.interruption_count + case((deliveries.c.lease_until < clock.now(), 1), else_=0)
        theirs = select(*deliveries.c["endpoint_id", "event_id"], times).where(times > 0)
        with self._stack.services.database.read() as connection:
            return {tuple(row) for row in connection.execute(theirs)}

    def _stop_busy_worker(self) -> tuple[Process, set[tuple[str, str, str]]]:
        """Freezes a worker at a moment when it holds leases, and returns those."""
        for _ in range(50):
            self._traffic.occupy_a_worker()  # The fault's own traffic may be over by now.
            worker = self._chance.choice(self._workers)
            if self._postgres:
                worker.send(signal.SIGSTOP)
            else:
                self._stack.freeze(worker)
            at_first = self._leases()
            time.sleep(0.8)  # Longer than any endpoint takes, so the other worker's have ended.
            if stuck := at_first & self._leases():
                self.interrupted.update((endpoint, event) for endpoint, event, _ in stuck)
                return worker, stuck
            worker.send(signal.SIGCONT)
        raise TimeoutError("No worker was ever busy.")

    def _kill_worker(self) -> str:
        worker, stuck = self._stop_busy_worker()
        worker.kill()
        killed_at = clock.now()
        self._replace(worker)
        waiting = select(deliveries.c.id).where(deliveries.c.lease_id.in_({lease for *_, lease in stuck}))

        while (seconds := (clock.now() - killed_at).total_seconds()) < _MOST_SECONDS:
            with self._stack.services.database.read() as connection:
                if connection.execute(waiting).first() is None:
                    return f"its {len(stuck)} deliveries resumed within {seconds:.0f} s"
            time.sleep(0.05)
        self.failures.append(f"a killed worker's deliveries did not resume within {_MOST_SECONDS} s")
        return f"its {len(stuck)} deliveries did not resume"

    def _freeze_worker(self) -> str:
        worker, stuck = self._stop_busy_worker()
        time.sleep(self._lease + 1)
        worker.send(signal.SIGCONT)
        return f"it held {len(stuck)} deliveries"

    def _terminate_worker(self) -> str:
        worker, started = self._chance.choice(self._workers), time.monotonic()
        worker.send(signal.SIGTERM)
        if code := worker.popen.wait(_MOST_SECONDS):
            raise RuntimeError(f"The worker exited with {code}:\n{worker.output[-4000:]}")
        seconds = time.monotonic() - started
        self._replace(worker)
        return f"it drained in {seconds:.1f} s"

    def _replace(self, worker: Process) -> None:
        self._workers.remove(worker)
        self._workers += self._stack.add_workers(1, self._command)

    def _flush_redis(self) -> None:
        for primary in self._redis.primaries:
            primary.client.flushall()

    def _flush_one_primary(self) -> None:
        self._chance.choice(self._redis.primaries).client.flushall()

    def _reshard(self, cluster: RedisCluster) -> str:
        """Each primary hands a shard to the next, and each of those slots stays half moved for a second."""
        primaries = cluster.primaries
        slot_of = {cluster.primary_of(slot): slot for slot in (key_slot(tag.encode()) for tag in TAGS)}
        keys = sum(each.cluster("COUNTKEYSINSLOT", slot_of[each]) for each in primaries)
        for source, target in zip(primaries, [*primaries[1:], primaries[0]], strict=True):
            with cluster.moving(slot_of[source], target):
                time.sleep(1)
        return f"{len(primaries)} shards moved, with {keys} keys"

    def _stop_redis(self, seconds: float) -> None:
        self._redis.stop()
        time.sleep(seconds)
        self._redis.start()

    def _roll_redis_back(self) -> None:
        saved = self._redis.primaries
        for primary in saved:
            send_until_accepted(primary.client, "SAVE")  # A replica may be syncing after a restart.
        time.sleep(2)
        self._stop_redis(0)
        for primary in saved:
            primary.snapshot.unlink()

    def _kill_web(self) -> None:
        self._stack.web.kill()
        wait_for(lambda: not is_listening(self._stack.port))
        self._stack.web.start()
        self._stack.web.wait_until(lambda: is_listening(self._stack.port))

    def _fill_disk(self) -> None:
        postgres, before = self._postgres, self._stack.logged("delivery_fault")
        with unwritable_files([postgres.process] if postgres else [self._stack.web, *self._workers]):
            time.sleep(2)
        if postgres:  # It stops when it cannot write its log, and its supervisor starts it again.
            postgres.stop()
            postgres.start()
            # Before it stops, a table that cannot grow gives the same error code as a damaged page.
            during = (line for line in self._stack.logged("delivery_fault") if line not in before)
            self._excused += [line for line in during if line["exception"] == "Damaged"]

    def _crash_postgres(self) -> None:
        assert self._postgres
        self._postgres.stop()
        time.sleep(1)
        self._postgres.start()

    def _take_connections(self) -> str:
        """Another program takes every free connection, and ours as they are ended. It frees four early."""
        assert self._postgres
        before = self._outlasted_leases()
        url, taken = self._postgres.url(), []
        with ExitStack() as opened:

            def take_free_ones() -> None:
                with suppress(psycopg.OperationalError):
                    while True:
                        connection = psycopg.connect(url, application_name="other", autocommit=True)
                        taken.append(opened.enter_context(connection))

            take_free_ones()
            ours = (
                "FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name <> 'other'"
            )
            started, at_first = time.monotonic(), len(taken)
            while time.monotonic() < started + self._lease / 6:
                taken[0].execute(f"SELECT pg_terminate_backend(pid) {ours}")
                take_free_ones()
            for connection in taken[-4:]:
                connection.close()
            time.sleep(self._lease / 6)
        freed_at = time.monotonic()
        self._traffic.occupy_a_worker()
        if (seconds := time.monotonic() - freed_at) > _SECONDS_TO_HEAL:
            self.failures.append(f"sending resumed only {seconds:.0f} s after connections came free")
        time.sleep(1)  # For so long PgBouncer may reject clients after a failed login.
        # A worker that gets no connection for a whole lease is lost to the others, as a frozen one is.
        self.interrupted.update((endpoint, event) for endpoint, event, _ in self._outlasted_leases() - before)
        return f"{len(taken) - at_first} of ours were taken, and sending resumed within {seconds:.1f} s"

    def _fail_postgres_over(self, standby: Postgres) -> None:
        """The standby stays up, so the dispatcher has to end its own connections to it."""
        with self._addresses.postgres.leading_to(standby.port):
            time.sleep(1)
        if self._pooler:
            # PgBouncer may keep an idle connection to the standby, and the emit that gets it is rejected.
            # That can be during any later fault, so do what the manual asks of an operator.
            with psycopg.connect(self._pooler.before(standby.url("pgbouncer")), autocommit=True) as console:
                console.execute("RECONNECT")
                console.execute("WAIT_CLOSE")

    def _kill_pooler(self) -> None:
        assert self._pooler
        self._pooler.process.kill()
        time.sleep(1)
        self._pooler.start()

    def _lose_primary(self, number: signal.Signals) -> str:
        """The old one comes back only once a worker has left it."""
        assert self._replicated
        with self._replicated.without_primary(number) as promoted:
            return self._await_workers(promoted)

    def _await_workers(self, primary: Redis) -> str:
        since = time.monotonic()
        primary.client.config_resetstat()
        wait_for(lambda: "cmdstat_blpop" in primary.client.info("commandstats"))
        return f"a worker followed within {time.monotonic() - since:.1f} s"

    def _stop_sentinels(self, watched: WatchedRedis) -> None:
        with watched.without_sentinels():
            watched.client.client_kill_filter(_type="normal")  # So that everyone must connect again.
            time.sleep(2)

    def _switch_redis_over(self) -> str | None:
        if self._replicated:
            with self._replicated.switching_over() as promoted:
                return self._await_workers(promoted)
        replica = self._stack.enter_context(replica_of(self._stack.redis, self._stack.folder / "replica"))
        with self._addresses.redis.leading_to(replica.port):
            time.sleep(2)
        return None

    def _damage_row(self) -> None:
        customer = self._stack.customer()
        endpoint = customer.endpoint(f"{self._stack.url}/never-called", status="paused")
        self.damaged = customer.delivery(customer.emit())["id"]
        damage_row(self._stack.services.database, self.damaged)
        customer.change(endpoint, status="active")
        wait_for(
            lambda: self.damaged in (line["delivery_id"] for line in self._stack.logged("delivery_fault"))
        )
