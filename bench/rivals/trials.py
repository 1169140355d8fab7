"""The measurements. Each gets a contender that has just started, and returns its numbers by name."""

import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil
import psycopg

from bench.rig import Rig, cpu_seconds
from bench.rivals import search
from bench.rivals.traffic import Traffic
from tests.support.processes import Process

ENDPOINTS = 100
STEADY_RATE = 150
BATCH = 100
# Far above what any of them reaches. It is scaled, which keeps a small run short.
HIGHEST_RATE = 20_000
# Lets attempts that are stored after the answer, or in batches, be counted.
LINGER = 2

Numbers = dict[str, float]


def steady_rate(rig: Rig, traffic: Traffic, kind: str, batch: int) -> Numbers:
    customers = _warm(rig, traffic, kind)

    def holds(rate: float, seconds: float) -> bool:
        p99 = traffic.p99(traffic.flow(customers, rate, _seconds(rig, seconds), batch))
        step = f"{traffic.contender.name}, {kind}, {batch} a request, {rate:,.0f}/s"
        print(f"  step: {step}: p99 {p99:,.0f} ms", file=sys.stderr)
        return p99 < 1000

    return {"rate": search.highest_rate(holds, rig.scaled(HIGHEST_RATE, 20))}


def costs(rig: Rig, traffic: Traffic) -> Numbers:
    customers, parts = _warm(rig, traffic, "instant"), traffic.contender.processes()
    time.sleep(LINGER)
    size = _database_bytes(traffic)
    before = {part: cpu_seconds(processes) for part, processes in parts.items()}
    emitted = traffic.flow(customers, STEADY_RATE, _seconds(rig, 30))
    missing = traffic.settle(emitted)
    time.sleep(LINGER)
    count = max(1, sum(each.is_acknowledged for each in emitted) - len(missing))
    return {
        **{f"cpu {part}": (cpu_seconds(parts[part]) - before[part]) / count * 1000 for part in parts},
        **{f"memory {part}": _megabytes(processes) for part, processes in parts.items()},
        "disk": (_database_bytes(traffic) - size) / count,
        "undelivered": len(emitted) - count,
    }


def beside_hanging(rig: Rig, traffic: Traffic) -> Numbers:
    """A third of the steady rate goes to the healthy endpoint. It lasts until after the first timeouts."""
    [healthy] = traffic.customers("instant", 1)
    hanging = traffic.customers("hang", rig.scaled(ENDPOINTS, 2) // 2 * 2)
    customers = [each for pair in zip(hanging[::2], hanging[1::2], strict=True) for each in (*pair, healthy)]
    traffic.warm_up(customers, STEADY_RATE, _seconds(rig, 3))
    traffic.tell_sink("hang")
    emitted = traffic.flow(customers, STEADY_RATE, _seconds(rig, 20))
    p99 = traffic.p99([each for each in emitted if each.customer == healthy])
    return {"p99": p99, "hung": traffic.tell_sink("hung")}


def wiped_redis(rig: Rig, traffic: Traffic) -> Numbers:
    """The endpoints are flaky, so that retries are waiting when the wipe comes."""
    customers, seconds = traffic.customers("flaky", rig.scaled(ENDPOINTS, 2)), _seconds(rig, 10)
    traffic.warm_up(customers, 10, 1)  # Holds one retry, so a loss below is the wipe's doing.
    wipe = threading.Timer(seconds / 2, traffic.contender.redis.client.flushall)
    wipe.start()
    emitted = traffic.flow(customers, STEADY_RATE, seconds)
    wipe.join()
    if stuck := traffic.settle(emitted):
        traffic.contender.restart()
    lost, middle = traffic.settle(stuck), emitted[0].due + seconds / 2
    return {
        "acknowledged": sum(each.is_acknowledged for each in emitted),
        "stuck": len(stuck),
        "lost": len(lost),
        "lost before": sum(each.due < middle for each in lost),
    }


def _warm(rig: Rig, traffic: Traffic, kind: str) -> list[str]:
    customers = traffic.customers(kind, rig.scaled(ENDPOINTS, 10))
    traffic.warm_up(customers, STEADY_RATE, _seconds(rig, 3))
    return customers


def _seconds(rig: Rig, seconds: float) -> float:
    return max(0.3, seconds * rig.scale)


def _database_bytes(traffic: Traffic) -> int:
    with psycopg.connect(traffic.contender.database_url) as connection:
        [(size,)] = connection.execute("SELECT pg_database_size(current_database())")
    return int(size)


def _megabytes(processes: Iterable[Process]) -> float:
    """A page that several processes share counts once. Only Linux can tell; elsewhere it is left out."""
    total = 0
    for pid in (pid for process in processes for pid in process.family()):
        with suppress(psutil.NoSuchProcess):
            memory = psutil.Process(pid).memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total / 1e6
