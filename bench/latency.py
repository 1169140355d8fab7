"""From emit to arrival: on a quiet system, and beside endpoints that behave badly."""

import bisect
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from bench import load, seed
from bench.drain import token_client
from bench.rig import DATA, Figure, Rig, add_endpoints, api_request, batches, event, percentile
from tests.support.sink import Sink
from tests.support.stack import Stack
from tests.support.waiting import wait_for

BYSTANDER_RATE = 50


def steady_traffic(rig: Rig) -> Iterator[Figure]:
    p50, p99 = rig.medians(partial(once, rig))
    measured = f"p50 {p50:.1f} ms, p99 {p99:.0f} ms"
    yield Figure("emit to arrival, 200 events/s", measured, "20 ms, 100 ms", p50 < 20 and p99 < 100)


def once(rig: Rig, **options: Any) -> list[float]:
    """p50 and p99 at 200 events/s, on a stack of its own that has been warmed up."""
    with rig.stack(**options) as stack:
        add_endpoints(stack.port, rig.urls("timed", 100), "timed")
        for length in (rig.scaled(5), rig.scaled(15)):
            rig.tell_sink("reset")
            delays = timed_delays(rig, stack, 200, 100, lambda seconds, length=length: seconds < length)
    return [percentile(delays, 0.5), percentile(delays, 0.99)]


def rate_limit(rig: Rig) -> Iterator[Figure]:
    with rig.stack() as stack, Sink() as sink:

        def run() -> list[float]:
            customer, hook, count = stack.customer(), sink.hook(), rig.scaled(200, 10)
            customer.endpoint(hook, rate_limit=20)
            customer.emit_many(count)
            times = sorted(request.at for request in hook.wait(count))
            most = max(bisect.bisect_left(times, start + 1) - index for index, start in enumerate(times))
            return [(count - 1) / (times[-1] - times[0]), most]

        mean, most = rig.medians(run)
    measured = f"{mean:.1f}/s, at most {most:.0f} in a second"
    yield Figure(
        "a backlog at `rate_limit: 20`", measured, "18 to 20, 22", 18 <= round(mean, 1) <= 20 and most <= 22
    )


def hanging_endpoints(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(200)

    seconds = rig.scaled(20)  # Long enough for the first requests to time out, all together.

    def build_backlog(stack: Stack, _pool: ThreadPoolExecutor) -> None:
        stack.cli("pause")
        load.flat_out(stack.port, batches(count * 100, count), 2)
        stack.cli("resume")

    def keep_emitting(stack: Stack, pool: ThreadPoolExecutor) -> None:
        [one_each] = batches(count, count)
        pool.submit(load.steady, stack.port, lambda *_: one_each, 5, lambda so_far: so_far < seconds + 4)

    def run(make_busy: Callable[[Stack, ThreadPoolExecutor], None]) -> list[float]:
        with rig.stack() as stack, ThreadPoolExecutor() as pool:
            add_endpoints(stack.port, rig.urls("hang", count))
            add_endpoints(stack.port, rig.urls("timed", 1), "timed")
            rig.tell_sink("reset")
            load.flat_out(stack.port, batches(count * 20, count), 2)
            rig.wait_for_arrivals(count * 20)  # Each has now earned its full concurrency.
            make_busy(stack, pool)
            rig.wait_for_arrivals(count * 40)
            rig.tell_sink("hang")
            delays = timed_delays(rig, stack, BYSTANDER_RATE, 1, lambda so_far: so_far < seconds)
            return [percentile(delays, 0.99), rig.tell_sink("count")["hung"]]

    for how, make_busy in {"with backlogs": build_backlog, "at 5 events/s each": keep_emitting}.items():
        p99, hung = rig.medians(partial(run, make_busy))
        measured = f"p99 {p99:.0f} ms, beside {hung:,.0f} hung requests"
        yield Figure(f"a healthy endpoint as {count} start to hang, {how}", measured, "250 ms", p99 < 250)


def hostile_extras(rig: Rig) -> Iterator[Figure]:
    count, seconds = rig.scaled(50), rig.scaled(20)
    endless = {"code": "function handler(webhook) { while (true) {} }"}
    healthy = {"code": "function handler(webhook) { webhook.payload = webhook.payload.data; return webhook }"}

    def run() -> list[float]:
        with rig.stack(DISPATCHER_TRANSFORMATIONS=1) as stack, ThreadPoolExecutor() as pool:
            add_endpoints(stack.port, rig.urls("instant", count), "loops", transformation=endless)
            add_endpoints(stack.port, rig.urls("instant", count), "hangs", oauth2=token_client(rig, "never"))
            add_endpoints(stack.port, rig.urls("timed", 1), "timed", transformation=healthy)
            rig.tell_sink("reset")
            timed_delays(rig, stack, BYSTANDER_RATE, 1, lambda so_far: so_far < 2)
            rig.tell_sink("reset")
            theirs = [event(f"{kind}{n}") for kind in ("loops", "hangs") for n in range(count)]
            one_each = api_request("/v1/events/batch", {"events": theirs})
            pool.submit(load.steady, stack.port, lambda *_: one_each, 1, lambda so_far: so_far < seconds)
            return [
                percentile(timed_delays(rig, stack, BYSTANDER_RATE, 1, lambda so_far: so_far < seconds), 0.99)
            ]

    [p99] = rig.medians(run)
    work = f"a transforming endpoint beside {count} endless loops and {count} hanging token servers"
    yield Figure(work, f"p99 {p99:.0f} ms", "250 ms", p99 < 250)


def huge_backlog(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(500_000)
    prefix = "backlog"

    def run() -> list[float]:
        with rig.stack() as stack:
            add_endpoints(stack.port, rig.urls("timed", 1), "timed")
            add_endpoints(stack.port, rig.urls("instant", 1), prefix, rate_limit=10)
            [endpoint] = stack.api.every("/v1/endpoints", customer=f"{prefix}0")
            seed.log(stack.services.database, range(count), prefix, 1, "skipped")
            rig.tell_sink("reset")
            over = threading.Event()
            with ThreadPoolExecutor() as pool:
                recovering = pool.submit(_recover, stack, endpoint["id"], count, rig.scaled(10))
                recovering.add_done_callback(lambda _: over.set())
                delays = timed_delays(rig, stack, BYSTANDER_RATE, 1, lambda _: not over.is_set())
            peak = stack.redis.client.info("memory")["used_memory_peak"]
            return [percentile(delays, 0.99), peak / 1e6, recovering.result()]

    p99, redis_mb, seconds = rig.medians(run)
    measured = f"p99 {p99:.0f} ms, Redis {redis_mb:.1f} MB, queued in {seconds:.0f} s"
    work = f"another endpoint while {count:,} are recovered behind a rate limit"
    yield Figure(work, measured, "250 ms, 50 MB", p99 < 250 and redis_mb < 50)


def _recover(stack: Stack, endpoint_id: str, count: int, linger: float) -> float:
    started = time.monotonic()
    recovery = stack.api.post(f"/v1/endpoints/{endpoint_id}/recover", {"since": "2020-01-01T00:00:00Z"})
    path = f"/v1/recoveries/{recovery['id']}"
    wait_for(lambda: time.sleep(3) or stack.api.get(path)["finished_at"], timeout=900)
    seconds = time.monotonic() - started
    if stack.api.get(path)["done"] != count:
        raise RuntimeError("The recovery missed deliveries.")
    time.sleep(linger)
    return seconds


def timed_delays(
    rig: Rig, stack: Stack, rate: int, customers: int, goes_on: Callable[[float], bool]
) -> list[float]:
    """Counted from when each emit was due, so that a slow API cannot hide a delay."""

    def emit(number: int, due: float) -> bytes:
        return api_request("/v1/events", event(f"timed{number % customers}", {"sent": due, **DATA}))

    rig.wait_for_arrivals(load.steady(stack.port, emit, rate, goes_on), of="delays")
    return list(rig.tell_sink("all")["delays"])
