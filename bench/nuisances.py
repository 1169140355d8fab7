"""What one customer, or a stranger with no key, can do to a dispatcher within its limits.

Each is prepared before the clock starts, and returns the part that runs beside a small customer's traffic.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat

import psycopg

from bench import load
from bench.installation import Installation
from bench.rig import Rig, api_request, event
from tests.pages.visitors import Visitor
from tests.support.stack import ADMIN_KEY
from tests.support.waiting import wait_for

# If it returns a list, those are figures of its own.
Act = Callable[[], object]
_MIB = "x" * ((1 << 20) - 200)


def head(path: str, framing: str, key: str = ADMIN_KEY, *, has_key: bool = True) -> bytes:
    """The default key is that of the tests."""
    authorization = f"Authorization: Bearer {key}\r\n" * has_key
    kind = "x-www-form-urlencoded" if path.startswith("/staff") else "json"
    fields = f"Host: a\r\n{authorization}Content-Type: application/{kind}\r\n{framing}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n".encode()


def connections(
    port: int, count: int, parts: Callable[[], Iterable[bytes]], pause: float = 0, seconds: float = 60
) -> None:
    """Each sends its parts, `pause` seconds apart, and waits for a response or to be closed.

    After `seconds` they all hang up, and it raises TimeoutError.
    """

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
        try:
            with suppress(OSError):
                await reader.read()
            await asyncio.wait([sending], timeout=0 if pause else 5)
        finally:
            sending.cancel()
            writer.transport.abort()

    async def every() -> None:
        await asyncio.wait_for(asyncio.gather(*map(one, range(count))), seconds)

    asyncio.run(every())


def endless_bodies(rig: Rig, site: Installation) -> Act:
    block = b"x" * 65536

    def act() -> None:
        for _ in range(rig.scaled(10)):
            for framing, part in (
                (f"Content-Length: {10**10}", block),
                ("Transfer-Encoding: chunked", b"10000\r\n" + block + b"\r\n"),
            ):
                start = head("/v1/events", framing, has_key=False)
                connections(site.port, 1, lambda start=start, part=part: (start, *repeat(part, 150_000)))

    return act


def unfinished_sign_ins(rig: Rig, site: Installation) -> Act:
    start = head("/staff/sign-in", "Content-Length: 1000", has_key=False)
    return lambda: connections(site.port, rig.scaled(1050), lambda: [start + b"email="])


def wrong_passwords(rig: Rig, site: Installation) -> Act:
    """As many as the throttle lets one address try."""
    stranger = Visitor(site)
    stranger.get("/staff/sign-in")

    def guess(number: int) -> None:
        page = stranger.post("/staff/sign-in", None, email=f"{number}@example.com", password="a guess")
        # On a slow machine the last ones wait too long for their turn at the hash.
        if page.status_code not in (401, 503):
            raise RuntimeError(f"A wrong password got {page.status_code}.")

    def act() -> None:
        with ThreadPoolExecutor(50) as pool:
            list(pool.map(guess, range(rig.scaled(50))))

    return act


def trickling_emits(rig: Rig, site: Installation) -> Act:
    start = head("/v1/events", "Content-Length: 1000", site.key)
    return lambda: connections(site.port, rig.scaled(2100), lambda: [start, *repeat(b" ", 100)], pause=1)


def unfinished_batches(rig: Rig, site: Installation) -> Act:
    parts = [head("/v1/events/batch", f"Content-Length: {10 << 20}", site.key), *repeat(b" " * 90_000, 100)]
    return lambda: connections(site.port, rig.scaled(100), lambda: parts)


def largest_batches(rig: Rig, site: Installation) -> Act:
    batch = api_request("/v1/events/batch", {"events": [event("large", _MIB)] * 10}, site.key)
    return lambda: load.flat_out(site.port, [batch] * rig.scaled(20), 20)


def _add_hundred(site: Installation, urls: list[str], **options: object) -> None:
    for url in urls:
        site.api.post("/v1/endpoints", {"customer": "c0", "url": url, **options})


def _batch_for_hundred(**options: object) -> Callable[[Rig, Installation], Act]:
    def prepare(rig: Rig, site: Installation) -> Act:
        _add_hundred(site, rig.urls("instant", 100), **options)
        return lambda: site.emit_many(rig.scaled(500), 1)

    return prepare


def _lock(statement: str, seconds: float) -> Callable[[Rig, Installation], Act]:
    def prepare(rig: Rig, site: Installation) -> Act:
        site.add_endpoints(rig.urls("instant", 1))
        emit = api_request("/v1/events", event("c0"), site.key)

        def act() -> None:
            with psycopg.connect(site.database_url) as connection:
                connection.execute(statement)
                load.on_schedule(site.port, lambda *_: emit, 10, lambda so_far: so_far < rig.scaled(seconds))

        return act

    return prepare


def _stop_backlog(method: str, path: str, body: object = None) -> Callable[[Rig, Installation], Act]:
    def prepare(rig: Rig, site: Installation) -> Act:
        site.add_endpoints(rig.urls("instant", 1), status="paused")
        [endpoint] = site.api.every("/v1/endpoints", customer="c0")
        site.seed(rig.scaled(200_000), 1, "pending")

        def act() -> None:
            site.api.call(method, path.format(**endpoint), body)
            wait_for(lambda: time.sleep(1) or not site.api.get("/v1/cleanups")["data"], timeout=600)

        return act

    return prepare


def hanging_after_a_drain(rig: Rig, site: Installation) -> Act:
    """Nothing is paused or flushed, so these queues are filled by the emits themselves."""
    count = rig.scaled(200)
    site.add_endpoints(rig.urls("hang", count))
    site.emit_many(count * 75, count)
    rig.wait_for_arrivals(count * 30)
    return _hang(rig)


def hanging_with_short_queues(rig: Rig, site: Installation) -> Act:
    """None is long enough to count as a backlog. The worker is stopped while they fill."""
    count = rig.scaled(200)
    site.add_endpoints(rig.urls("hang", count))
    site.emit_many(count * 20, count)
    rig.wait_for_arrivals(count * 20)  # Each has now earned its full concurrency.
    site.wait_until_idle()
    with site.workers_stopped():
        site.emit_many(count * 10, count)
    return _hang(rig)


def _hang(rig: Rig) -> Act:
    rig.tell_sink("hang")
    return lambda: time.sleep(rig.scaled(20))


def large_events_to_slow_endpoints(rig: Rig, site: Installation) -> Act:
    _add_hundred(site, rig.urls("late", 100))
    emit = site.emit_request("c0", _MIB)
    return lambda: load.flat_out(site.port, [emit] * 2, 1) and time.sleep(rig.scaled(25))


def full_redis(rig: Rig, site: Installation) -> Act:
    def act() -> None:
        site.redis.client.config_set("maxmemory", 1)
        time.sleep(rig.scaled(5))
        if "dispatcher_redis_full 1" not in site.api.request("GET", "/metrics").text:
            raise RuntimeError("The metrics do not say that Redis is full.")
        site.redis.client.config_set("maxmemory", 0)

    return act


_CONDITIONS = [{"path": "id", "op": "not_in", "value": [f"v{n}-{m}" for m in range(200)]} for n in range(19)]
_LAST_FAILS = {"path": "id", "op": "in", "value": list(range(200))}
NOBODY_CAN_EMIT = "the events table is locked for 25 s"
NOTHING_CAN_BE_SENT = "Redis is at `maxmemory` for 5 s"
NUISANCES: dict[str, Callable[[Rig, Installation], Act]] = {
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
