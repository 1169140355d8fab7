"""What one event costs when it comes on its own: CPU, and bytes on disk."""

import base64
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import psycopg
import requests
from sqlalchemy import text

from bench import load, seed
from bench.rig import DATA, Figure, Rig, add_endpoints, api_request, cpu_seconds, event
from tests.support.processes import ROOT, Process, environment, free_port, is_listening
from tests.support.released import COMMIT
from tests.support.servers import Redis
from tests.support.stack import Stack

RATE = 150
_LOG = ("events", "deliveries", "attempts")
_SIZES = text("SELECT pg_table_size(CAST(:name AS regclass)), pg_indexes_size(CAST(:name AS regclass))")


def cpu(rig: Rig) -> Iterator[Figure]:
    """The receiver and the load are not counted."""

    def measure(is_ours: bool) -> list[float]:
        with rig.stack(is_released=not is_ours) as stack:
            add_endpoints(stack.port, rig.urls("instant", 100))
            return _costs(rig, stack.port, [stack.web], stack.workers, stack.redis)

    (posts, released_posts, _), (total, _, share), (post, *_), *costs = rig.in_turn(measure)
    measured = f"{total:.1f} ms, that of {posts:.1f} POSTs of {post:.2f} ms"
    yield Figure(f"CPU of all processes for one event at {RATE}/s", measured, "5 POSTs", posts <= 5)
    names = "web", "workers", "PostgreSQL", "Redis"
    yield Figure(
        "  by part", ", ".join(f"{name} {cost[0]:.1f} ms" for name, cost in zip(names, costs, strict=True))
    )
    yield Figure(f"  beside {COMMIT}", f"{share:.0%} of its {released_posts:.1f} POSTs", "50%", share <= 0.5)
    posts, total, *_ = rig.medians(partial(_skeleton, rig))
    yield Figure("  a bare skeleton on the same libraries", f"{total:.1f} ms, that of {posts:.1f} POSTs")


def _costs(rig: Rig, port: int, web: list[Process], workers: list[Process], redis: Redis) -> list[float]:
    """An event's cost in POSTs; then milliseconds for the event, for a POST, and for each part."""
    _flow(rig, port, RATE, rig.scaled(6))
    parts = web, workers, [rig.postgres.process], [redis.process]
    post, before = _one_post(rig), list(map(cpu_seconds, parts))
    count = _flow(rig, port, RATE, rig.scaled(15))
    spent = [(cpu_seconds(each) - start) / count for each, start in zip(parts, before, strict=True)]
    post = (post + _one_post(rig)) / 2
    return [sum(spent) / post, *(max(each, 1e-6) * 1000 for each in (sum(spent), post, *spent))]


def _skeleton(rig: Rig) -> list[float]:
    folder, port, url = rig.new_folder(), free_port(), rig.postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE events (id bigserial PRIMARY KEY, leased boolean, data bytea)")
        connection.execute("CREATE TABLE attempts (event_id bigint PRIMARY KEY)")
    serving = ["-m", "gunicorn", "-k", "gevent", "-b", f"127.0.0.1:{port}", "bench.skeleton:app"]
    working = "from gevent import monkey; monkey.patch_all(); import bench.skeleton as s; s.work(%r)"
    with Redis(folder) as redis:
        start = partial(Process, cwd=ROOT, env=environment(DATABASE_URL=url, REDIS_URL=redis.url))
        with (
            start([sys.executable, *serving], folder / "web.log") as web,
            start([sys.executable, "-c", working % rig.urls("instant", 1)[0]], folder / "log") as worker,
        ):
            web.wait_until(lambda: is_listening(port))
            _flow(rig, port, 1, 1)
            return _costs(rig, port, [web], [worker], redis)


def disk(rig: Rig) -> Iterator[Figure]:
    """One run, since it hardly varies. Pages that updates leave empty are reused after two vacuums."""
    with rig.stack() as stack:
        add_endpoints(stack.port, rig.urls("instant", 100))
        fresh, _, *later = (_growth(rig, stack) for _ in range(5))
    lasting = [statistics.mean(each) for each in zip(*later, strict=True)]
    total = sum(lasting)
    work = "disk for an incompressible 1 kB event, its delivery and its attempt"
    yield Figure(work, f"{total:,.0f} bytes; {sum(fresh):,.0f} before any vacuum", "2,600", total <= 2600)
    parts = zip(_LOG, lasting[::2], lasting[1::2], strict=True)
    yield Figure(
        "  rows + indexes", ", ".join(f"{name} {rows:,.0f} + {keys:,.0f}" for name, rows, keys in parts)
    )


def _growth(rig: Rig, stack: Stack) -> list[float]:
    """Bytes an event: each table's rows, then its indexes. A vacuum follows."""

    def sizes() -> list[int]:
        with stack.services.database.read() as connection:
            return [
                each
                for name in _LOG
                for each in connection.execute(_SIZES, {"name": f"webhook_{name}"}).one()
            ]

    before, count = sizes(), _flow(rig, stack.port, 400, rig.scaled(40))
    grown = [(after - start) / count for start, after in zip(before, sizes(), strict=True)]
    seed.settle(stack.services.database)
    return grown


def incompressible() -> Any:
    """1,000 bytes as JSON."""
    return base64.b64encode(os.urandom(750)).decode()[:998]


def _flow(rig: Rig, port: int, rate: int, seconds: int) -> int:
    def emit(number: int, _due: float) -> bytes:
        return api_request("/v1/events", event(f"c{number % 100}", incompressible()))

    rig.tell_sink("reset")
    count = load.steady(port, emit, rate, lambda so_far: so_far < seconds)
    rig.wait_for_arrivals(count)
    return count


def _one_post(rig: Rig) -> float:
    """CPU seconds of a stock, kept-alive `requests` Session that posts 1 kB again and again."""
    [url], body, count = rig.urls("instant", 1), json.dumps(DATA), rig.scaled(1000)
    with requests.Session() as session:
        session.trust_env = False  # Reading the environment for proxies would cost more on some machines.
        session.post(url, body)
        started = time.process_time()
        for _ in range(count):
            session.post(url, body)
        return (time.process_time() - started) / count
