"""The same drain for the peers. A short trial of each configuration picks the one to measure."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.drain import DELIVERIES, rounds
from bench.rig import DATA, Figure, Rig
from tests.support.processes import ROOT, Process, environment
from tests.support.servers import Redis
from tests.support.waiting import wait_for

PROGRAMS = ROOT / ".tools" / "peers" / "bin"
TRIAL_DELIVERIES = 2000
# It takes them about as long as our drain takes us, so that both meet the same drift.
THEIR_DELIVERIES = 4000


class Setup(NamedTuple):
    """`processes` commands are started, each with `concurrency` children, threads or greenlets."""

    pool: str
    processes: int
    concurrency: int = 1

    def __str__(self) -> str:
        each = f" of {self.concurrency}" if self.concurrency > 1 else ""
        return f"{self.processes} {self.pool}{each}"


SETUPS = {
    ("stock RQ", "instant"): [Setup("SimpleWorker", count) for count in (2, 3, 4)],
    ("stock RQ", "slow"): [Setup("SimpleWorker", count) for count in (40, 48, 64)],
    ("django-webhook", "instant"): [
        Setup("solo", 2),
        Setup("solo", 3),
        Setup("prefork", 1, 4),
        Setup("gevent", 2, 10),
    ],
    ("django-webhook", "slow"): [Setup("prefork", 2, 40), Setup("threads", 2, 40), Setup("gevent", 2, 40)],
}


def peers(rig: Rig) -> Iterator[Figure]:
    for kind, replies in (("instant", "instant replies"), ("slow", "100 ms replies")):
        with rounds(rig, rig.urls(kind, 100), each=DELIVERIES) as ours:
            for peer in ("stock RQ", "django-webhook"):
                best, (our_rate, their_rate, ratio) = _beside(rig, ours, peer, kind)
                measured = f"{their_rate:,.0f}/s; ours is {our_rate:,.0f}/s, {ratio:.1f} times that"
                yield Figure(f"{peer}, {replies} ({best})", measured, "5 times", ratio >= 5)


def _beside(rig: Rig, ours: Callable[[], float], peer: str, kind: str) -> tuple[Setup, tuple[float, ...]]:
    setups = SETUPS[peer, kind] if rig.scale == 1 else SETUPS[peer, "instant"][:1]
    best = max(setups, key=partial(_trial, rig, peer, kind)) if len(setups) > 1 else setups[0]
    with _running(rig, peer, kind, best) as theirs:
        count = rig.scaled(THEIR_DELIVERIES)
        [rates] = rig.in_turn(lambda is_ours: [ours() if is_ours else theirs(count)])
    return best, rates


def _trial(rig: Rig, peer: str, kind: str, setup: Setup) -> float:
    with _running(rig, peer, kind, setup) as drain:
        rate = drain(TRIAL_DELIVERIES)
    print(f"  trial: {peer}, {kind}, {setup}: {rate:,.0f}/s", file=sys.stderr)
    return rate


@contextmanager
def _running(rig: Rig, peer: str, kind: str, setup: Setup) -> Iterator["partial[float]"]:
    folder = rig.new_folder()
    with ExitStack() as started:
        redis = started.enter_context(Redis(folder))
        env = environment(REDIS_URL=redis.url, DATABASE_URL=rig.postgres.create_database())
        is_rq = peer == "stock RQ"
        command = _rq_command(redis) if is_rq else _celery_command(setup)
        workers = [
            started.enter_context(Process(command, folder / f"{n}.log", env=env, cwd=ROOT))
            for n in range(setup.processes)
        ]
        if is_rq:
            wait_for(lambda: redis.client.info()["blocked_clients"] == len(workers), timeout=300)
        else:
            workers[0].wait_until(lambda: all("ready." in worker.output for worker in workers))
        yield partial(_drain, rig, redis, env, is_rq, rig.urls(kind, 100))


def _drain(rig: Rig, redis: Redis, env: dict[str, str], is_rq: bool, urls: list[str], count: int) -> float:
    module, prefix = ("stock_rq", "rq:queue:") if is_rq else ("django_celery", "")
    enqueue = [PROGRAMS / "python", "-m", f"bench.peers.{module}", str(count), json.dumps(DATA), *urls]
    subprocess.run(enqueue, env=env, cwd=ROOT, check=True)
    rig.tell_sink("reset")
    # The whole backlog reaches the idle workers at once, as ours does.
    redis.client.rename(f"{prefix}held", f"{prefix}live")
    return rig.wait_for_arrivals(count)


def _rq_command(redis: Redis) -> list[str | Path]:
    return [PROGRAMS / "rq", "worker", "--url", redis.url, "--worker-class", "rq.SimpleWorker", "-q", "live"]


def _celery_command(setup: Setup) -> list[str | Path]:
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "error"]
    pool = ["--pool", setup.pool, "--concurrency", str(setup.concurrency)]
    return [
        PROGRAMS / "celery",
        "--app",
        "bench.peers.django_celery",
        "worker",
        "--queues",
        "live",
        *pool,
        *quiet,
    ]
