"""What one customer, or a stranger with no key, can do to a dispatcher within its limits.

Each is prepared before the clock starts, and returns the part that runs beside a small customer's traffic.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat

from bench import load, seed
from bench.rig import AUTHORIZED, Rig, add_endpoints, api_request, batches, event
from tests.pages.visitors import Visitor
from tests.support.stack import Stack
from tests.support.waiting import wait_for

Act = Callable[[], str | None]
_MIB = "x" * ((1 << 20) - 200)


def head(path: str, framing: str, *, has_key: bool = True) -> bytes:
    key = f"Authorization: {AUTHORIZED['Authorization']}\r\n" * has_key
    kind = "x-www-form-urlencoded" if path.startswith("/staff") else "json"
    fields = f"Host: a\r\n{key}Content-Type: application/{kind}\r\n{framing}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n".encode()


def _connections(port: int, count: int, parts: Callable[[], Iterable[bytes]], pause: float = 0) -> str:
    """Each sends its parts, `pause` seconds apart, and waits to be answered or closed."""

    async def send(writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            for part in parts():
                writer.write(part)
                await writer.drain()
                await asyncio.sleep(pause)

    async def one(number: int) -> None:
        await asyncio.sleep(number / 1000)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        sending = asyncio.create_task(send(writer))
        with suppress(OSError):
            await reader.read()
        await asyncio.wait([sending], timeout=0 if pause else 5)
        sending.cancel()
        writer.transport.abort()

    async def every() -> None:
        await asyncio.wait_for(asyncio.gather(*map(one, range(count))), 60)

    started = time.monotonic()
    asyncio.run(every())
    return f"all closed within {time.monotonic() - started:.0f} s"


def endless_bodies(rig: Rig, stack: Stack) -> Act:
    block = b"x" * 65536

    def act() -> None:
        for _ in range(rig.scaled(10)):
            for framing, part in (
                (f"Content-Length: {10**10}", block),
                ("Transfer-Encoding: chunked", b"10000\r\n" + block + b"\r\n"),
            ):
                start = head("/v1/events", framing, has_key=False)
                _connections(stack.port, 1, lambda start=start, part=part: (start, *repeat(part, 150_000)))

    return act


def unfinished_sign_ins(rig: Rig, stack: Stack) -> Act:
    start = head("/staff/sign-in", "Content-Length: 1000", has_key=False)
    return lambda: _connections(stack.port, rig.scaled(1050), lambda: [start + b"email="])


def wrong_passwords(rig: Rig, stack: Stack) -> Act:
    """As many as the throttle lets one address try."""
    stranger = Visitor(stack)
    stranger.get("/staff/sign-in")

    def guess(number: int) -> None:
        stranger.post("/staff/sign-in", 401, email=f"{number}@example.com", password="a guess")

    def act() -> None:
        with ThreadPoolExecutor(50) as pool:
            list(pool.map(guess, range(rig.scaled(50))))

    return act


def trickling_emits(rig: Rig, stack: Stack) -> Act:
    start = head("/v1/events", "Content-Length: 1000")
    return lambda: _connections(stack.port, rig.scaled(2100), lambda: [start, *repeat(b" ", 100)], pause=1)


def unfinished_batches(rig: Rig, stack: Stack) -> Act:
    parts = [head("/v1/events/batch", f"Content-Length: {10 << 20}"), *repeat(b" " * 90_000, 100)]
    return lambda: _connections(stack.port, rig.scaled(100), lambda: parts)


def _timed(port: int, requests: list[bytes]) -> Act:
    return lambda: f"answered in {load.flat_out(port, requests, len(requests)).seconds:.1f} s"


def largest_batches(rig: Rig, stack: Stack) -> Act:
    batch = api_request("/v1/events/batch", {"events": [event("large", _MIB)] * 10})
    return _timed(stack.port, [batch] * rig.scaled(20))


def _add_hundred(stack: Stack, urls: list[str], **options: object) -> None:
    load.flat_out(
        stack.port,
        (api_request("/v1/endpoints", {"customer": "c0", "url": url, **options}) for url in urls),
        1,
    )


def _batch_for_hundred(**options: object) -> Callable[[Rig, Stack], Act]:
    def prepare(rig: Rig, stack: Stack) -> Act:
        _add_hundred(stack, rig.urls("instant", 100), **options)
        return _timed(stack.port, batches(rig.scaled(500), 1))

    return prepare


def _lock(statement: str, seconds: float) -> Callable[[Rig, Stack], Act]:
    def prepare(rig: Rig, stack: Stack) -> Act:
        add_endpoints(stack.port, rig.urls("instant", 1))
        emit = api_request("/v1/events", event("c0"))

        def act() -> str:
            with stack.services.database.read() as connection:
                connection.exec_driver_sql(f"BEGIN; {statement}")
                waits = load.timed(
                    stack.port, lambda *_: emit, 10, lambda so_far: so_far < rig.scaled(seconds)
                )
                connection.exec_driver_sql("ROLLBACK")
            return f"its own emits got 503 within {max(each.seconds for each in waits):.1f} s"

        return act

    return prepare


def _stop_backlog(method: str, path: str, body: object = None) -> Callable[[Rig, Stack], Act]:
    def prepare(rig: Rig, stack: Stack) -> Act:
        add_endpoints(stack.port, rig.urls("instant", 1), status="paused")
        [endpoint] = stack.api.every("/v1/endpoints", customer="c0")
        seed.log(stack.services.database, range(rig.scaled(200_000)), "c", 1, "pending")

        def act() -> str:
            started = time.monotonic()
            stack.api.call(method, path.format(**endpoint), body)
            answered = time.monotonic() - started
            wait_for(lambda: time.sleep(1) or not stack.api.get("/v1/cleanups")["data"], timeout=600)
            return f"answered in {answered:.1f} s, finished in {time.monotonic() - started:.0f} s"

        return act

    return prepare


def hanging_after_a_drain(rig: Rig, stack: Stack) -> Act:
    """Nothing is paused or flushed, so these queues are filled by the emits themselves."""
    count = rig.scaled(200)
    add_endpoints(stack.port, rig.urls("hang", count))
    load.flat_out(stack.port, batches(count * 75, count), 2)
    rig.wait_for_arrivals(count * 30)
    return _hang(rig)


def hanging_with_short_queues(rig: Rig, stack: Stack) -> Act:
    """None is long enough to count as a backlog. The worker is stopped while they fill."""
    count, [worker] = rig.scaled(200), stack.workers
    add_endpoints(stack.port, rig.urls("hang", count))
    load.flat_out(stack.port, batches(count * 20, count), 2)
    rig.wait_for_arrivals(count * 20)  # Each has now earned its full concurrency.
    wait_for(lambda: not stack.api.get("/v1/deliveries", status="pending")["data"])
    worker.send(signal.SIGSTOP)
    load.flat_out(stack.port, batches(count * 10, count), 2)
    worker.send(signal.SIGCONT)
    return _hang(rig)


def _hang(rig: Rig) -> Act:
    rig.tell_sink("hang")
    return lambda: time.sleep(rig.scaled(20)) or f"{rig.tell_sink('count')['hung']:,} requests hung"


def large_events_to_slow_endpoints(rig: Rig, stack: Stack) -> Act:
    _add_hundred(stack, rig.urls("late", 100))
    emit = api_request("/v1/events", event("c0", _MIB))
    return lambda: load.flat_out(stack.port, [emit] * 2, 1) and time.sleep(rig.scaled(25))


def full_redis(rig: Rig, stack: Stack) -> Act:
    def act() -> str:
        stack.redis.client.config_set("maxmemory", 1)
        time.sleep(rig.scaled(5))
        if "dispatcher_redis_full 1" not in stack.api.request("GET", "/metrics").text:
            raise RuntimeError("The metrics do not say that Redis is full.")
        stack.redis.client.config_set("maxmemory", 0)
        return "the metric said so"

    return act


_CONDITIONS = [{"path": "id", "op": "not_in", "value": [f"v{n}-{m}" for m in range(200)]} for n in range(19)]
_LAST_FAILS = {"path": "id", "op": "in", "value": list(range(200))}
NOBODY_CAN_EMIT = "the events table is locked for 25 s"
NOTHING_CAN_BE_SENT = "Redis is at `maxmemory` for 5 s"
NUISANCES: dict[str, Callable[[Rig, Stack], Act]] = {
    "200 endpoints hang in the middle of a drain": hanging_after_a_drain,
    "200 endpoints hang with 10 queued for each": hanging_with_short_queues,
    "two 1 MiB events go to 100 endpoints that answer in 10 s": large_events_to_slow_endpoints,
    NOTHING_CAN_BE_SENT: full_redis,
    "10 GB bodies without a key, declared and chunked": endless_bodies,
    "1,050 sign-ins never finish their body": unfinished_sign_ins,
    "50 wrong passwords at once": wrong_passwords,
    "2,100 emits trickle": trickling_emits,
    "100 batches stop at 9 MB": unfinished_batches,
    "20 batches of 10 MiB at once": largest_batches,
    "a batch of 500 meets 100 filters of 20 by 200 values": _batch_for_hundred(
        filter=[*_CONDITIONS, _LAST_FAILS]
    ),
    "a batch of 500 meets 100 filters with a 900 kB value": _batch_for_hundred(
        filter=[{"path": "id", "value": "x" * 900_000}]
    ),
    "a batch of 500 meets 100 lists of 500 type patterns": _batch_for_hundred(
        event_types=[f"kind{n}.*" for n in range(500)]
    ),
    "a batch of 500 fans out to 100 endpoints": _batch_for_hundred(),
    "one customer's endpoint row is locked for 12 s": _lock(
        "SELECT 1 FROM webhook_endpoints WHERE customer_id = 'c0' FOR UPDATE", 12
    ),
    NOBODY_CAN_EMIT: _lock("LOCK TABLE webhook_events", 25),
    "an endpoint with 200,000 waiting is disabled": _stop_backlog(
        "PATCH", "/v1/endpoints/{id}", {"status": "disabled"}
    ),
    "an endpoint with 200,000 waiting is deleted": _stop_backlog("DELETE", "/v1/endpoints/{id}"),
    "a customer with 200,000 waiting is erased": _stop_backlog("DELETE", "/v1/customers/c0"),
}
