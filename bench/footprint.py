"""Memory under load, and CPU at rest."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psutil

from bench import load
from bench.rig import Figure, Rig, add_endpoints, api_request, batches, cpu_seconds, event
from tests.support.stack import Stack


def soak(rig: Rig) -> Iterator[Figure]:
    """One run, since it is long."""
    seconds = rig.scaled(600, 2)
    with rig.stack() as stack, ThreadPoolExecutor() as pool:
        add_endpoints(stack.port, rig.urls("slow", 100))
        rig.tell_sink("reset")
        [batch] = batches(100, 100)
        emitting = pool.submit(load.steady, stack.port, lambda *_: batch, 5, lambda so_far: so_far < seconds)
        samples = _memory_until(stack, emitting)
        rig.wait_for_arrivals(emitting.result() * 100)
    fifth = len(samples) // 5
    early, late = statistics.median(samples[fifth : 2 * fifth]), statistics.median(samples[-fifth:])
    measured = f"{early:.0f} MB early, {late:.0f} MB late, {max(samples):.0f} MB at most"
    is_met = max(samples) < 200 and late < early * 1.05
    yield Figure(f"a worker's memory over {seconds} s at 500 deliveries/s", measured, "200 MB, flat", is_met)


def large_events(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(1000)
    with rig.stack(workers=1) as stack, ThreadPoolExecutor() as pool:
        add_endpoints(stack.port, rig.urls("slow", 100))

        def run() -> list[float]:
            stack.cli("pause")
            requests = (
                api_request("/v1/events", event(f"c{n % 100}", "x" * 1_048_000)) for n in range(count)
            )
            load.flat_out(stack.port, requests, 4)
            rig.tell_sink("reset")
            stack.cli("resume")
            return [max(_memory_until(stack, pool.submit(rig.wait_for_arrivals, count)))]

        [peak] = rig.medians(run)
    yield Figure(
        f"a worker's memory, draining {count:,} events of 1 MiB", f"{peak:.0f} MB", "500 MB", peak < 500
    )


def idle(rig: Rig) -> Iterator[Figure]:
    count, seconds = rig.scaled(10_000), rig.scaled(10)
    with rig.stack() as stack:
        add_endpoints(stack.port, rig.urls("instant", count))
        rig.tell_sink("reset")
        load.flat_out(stack.port, batches(count, count), 2)
        rig.wait_for_arrivals(count)
        time.sleep(seconds)
        everything = [stack.web, *stack.workers, stack.redis.process, rig.postgres.process]

        def run() -> list[float]:
            before = cpu_seconds(everything)
            time.sleep(seconds)
            return [(cpu_seconds(everything) - before) / seconds]

        [share] = rig.medians(run)
    work = f"idle with {count:,} endpoints: all processes, databases too"
    yield Figure(work, f"{share:.1%} of a core", "2%", share < 0.02)


def _memory_until(stack: Stack, work: Future[Any]) -> list[float]:
    """The largest worker's resident megabytes, ten times a second."""
    workers = [psutil.Process(worker.popen.pid) for worker in stack.workers]
    samples: list[float] = []
    while not samples or not work.done():
        samples.append(max(worker.memory_info().rss for worker in workers) / 1e6)
        time.sleep(0.1)
    work.result()
    return samples
