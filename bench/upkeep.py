"""Retention and a migration, while events keep coming. One run each, since they are long."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from sqlalchemy import text

from bench import load, seed
from bench.latency import BYSTANDER_RATE
from bench.ordinary_day import incompressible
from bench.rig import Figure, Rig, add_endpoints, api_request, event, percentile
from dispatcher.db.database import Database
from tests.support import released
from tests.support.processes import Process, environment, free_port, is_listening, run_cli
from tests.support.servers import Redis
from tests.support.stack import ADMIN_KEY, SECRET_KEY

_RATE, _BATCH = 1000, 50
_SIZE = text("SELECT pg_database_size(current_database())")


def retention(rig: Rig) -> Iterator[Figure]:
    """Nothing is old enough in the first period, which gives the p99 to compare with."""
    period, periods = rig.scaled(60, 2), 12

    def emit(number: int, due: float) -> bytes:
        data = [{"sent": due, "text": incompressible()} for _ in range(_BATCH)]
        events = [event(f"c{(number * _BATCH + n) % 100}", each) for n, each in enumerate(data)]
        return api_request("/v1/events/batch", {"events": events})

    sizes = []
    with rig.stack(DISPATCHER_RETENTION_DAYS=period / 86400) as stack, ThreadPoolExecutor() as pool:
        add_endpoints(stack.port, rig.urls("timed", 100))
        rig.tell_sink("reset")
        rate = rig.scaled(_RATE, _BATCH) / _BATCH
        emitting = pool.submit(load.steady, stack.port, emit, rate, lambda so_far: so_far < period * periods)
        for _ in range(periods):
            time.sleep(period)
            with stack.services.database.read() as connection:
                sizes.append(connection.scalar(_SIZE) / 1e6)
        rig.wait_for_arrivals(emitting.result() * _BATCH, of="delays")
    delays = rig.tell_sink("all")["delays"]
    each = len(delays) // periods
    before, during = percentile(delays[each // 6 : each], 0.99), percentile(delays[2 * each :], 0.99)
    work = f"the database at {rate * _BATCH:,.0f} events/s, kept for {period} s, by period"
    measured = f"{', '.join(f'{size:,.0f}' for size in sizes)} MB"
    yield Figure(work, measured, "levels off", sizes[-1] - sizes[-5] < sizes[0] * 0.2)
    measured = f"{during:.0f} ms, against {before:.0f} ms before"
    yield Figure("  p99 from emit to arrival while old rows go", measured, "no rise", during <= before * 1.2)


def migration(rig: Rig) -> Iterator[Figure]:
    """From the released tables, whose own `web` is serving."""
    count, folder, port = rig.scaled(1_000_000), released.export(rig.new_folder()), free_port()
    url = rig.postgres.create_database()
    with Redis(folder) as redis, ThreadPoolExecutor() as pool:
        keys = {"DISPATCHER_SECRET_KEY": SECRET_KEY, "DISPATCHER_API_KEY": ADMIN_KEY}
        env = environment(
            DATABASE_URL=url, REDIS_URL=redis.url, PORT=port, DISPATCHER_ALLOWED_NETWORKS="127.0.0.1", **keys
        )
        subprocess.run([*released.COMMAND, "migrate"], env=env, cwd=folder, check=True, capture_output=True)
        with Process([*released.COMMAND, "web"], folder / "web.log", env=env, cwd=folder) as web:
            web.wait_until(lambda: is_listening(port))
            add_endpoints(port, rig.urls("instant", 100))
            with closing(Database(url)) as database:
                seed.log(database, range(count), "c", 100, "succeeded")
            started = time.monotonic()
            migrating = pool.submit(run_cli, "migrate", env=env, check=True)
            request = api_request("/v1/events", event("c0"))
            emits = load.timed(port, lambda *_: request, BYSTANDER_RATE, lambda _: not migrating.done())
            migrating.result()
            seconds = time.monotonic() - started
    refused, slowest = sum(not each.is_accepted for each in emits), max(each.seconds for each in emits)
    measured = (
        f"{seconds:.1f} s; {refused} of {len(emits)} emits refused, the slowest {slowest * 1000:.0f} ms"
    )
    work = f"migrating {count:,} events from {released.COMMIT}"
    yield Figure(work, measured, "none refused, 1 s", not refused and slowest < 1)
