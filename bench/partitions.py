"""Whether a log in 90 daily partitions is as fast as an empty one, and what removing a day costs."""

import re
import statistics
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from sqlalchemy import text

from bench import load, seed
from bench.figures import Figure, Row, percentile
from bench.installation import Installation
from bench.long_log import readers
from bench.rig import Rig, api_request, chosen, event
from dispatcher.common import clock
from dispatcher.common.settings import Settings
from dispatcher.db.database import Database
from dispatcher.db.partitions import layout
from dispatcher.db.partitions.layout import DAY
from dispatcher.engine.services import Services
from dispatcher.worker import partitions, retention

_EVENTS, _DAYS, _CUSTOMERS, _ROUND = 10_000_000, 90, 100, 2500
_SMALL = {"data": seed.SMALL_DATA}
_REMOVED: dict[str, dict[str, object]] = {
    "1 kB with keys": {},
    "30 bytes with keys": _SMALL,
    "30 bytes without keys": _SMALL | {"with_keys": False},
}
_DELETED_ROWS = "SELECT sum(n_tup_del + n_tup_upd) FROM pg_stat_user_tables WHERE relname ~ :names"


def against_empty(rig: Rig) -> Iterator[Row]:
    """Two installations take turns: one with 10 million events over 90 days, and one with next to none.

    The events are written straight into SQL, for 100 customers. Each has a small payload, a reference and an
    idempotency key, and 2% of the deliveries have failed. The empty log has one partition with 80,000
    events of eight customers, and a tenth has failed. That makes its pages and their counts as full.
    """
    with (
        _installation(rig, rig.scaled(80_000, 8000), 8, 3000, failed_in_101=10, **_SMALL) as empty,
        _installation(rig, rig.scaled(_EVENTS, 100_000), _CUSTOMERS, (_DAYS - 1) * 86400, **_SMALL) as full,
    ):
        with empty.workers_stopped(), full.workers_stopped():
            yield from _pages(rig, empty, full)
        rounds = [
            {site: _emit_and_drain(rig, site) for site in ((empty, full), (full, empty))[number % 2]}
            for number in range(1 + 6 * rig.runs)
        ][1:]  # The first opens connections and fills caches.
        for index, name in enumerate(("single emits", "the drain")):
            yield Row([Figure(name, each[full][index], "/s") for each in rounds])
            shares = (100 * each[full][index] / each[empty][index] for each in rounds)
            yield Row([Figure(f"{name}, of the empty log's", each, "%", at_least=85) for each in shares])


def removing_a_day(rig: Rig) -> Iterator[Row]:
    """The WAL for a day of 110,000 events, of which 2% have failed, just after a checkpoint.

    The second oldest day goes as workers remove it, and the third as a shorter retention deletes its rows.
    """
    for case in chosen(_REMOVED):
        with _installation(rig, rig.scaled(385_000), _CUSTOMERS, 3.5 * 86400, 0, **_REMOVED[case]) as site:
            yield from (Row([each._replace(name=f"{case}: {each.name}")]) for each in _removing_a_day(site))


@contextmanager
def _installation(
    rig: Rig, events: int, customers: int, seconds: float, workers: int = 2, **changes: object
) -> Iterator[Installation]:
    started, checkout = time.monotonic(), rig.sides[0]
    with rig.database() as url, closing(Database(url)) as database:
        with Installation(checkout, rig, 0, DATABASE_URL=url) as site:
            site.add_endpoints(rig.urls("instant", _CUSTOMERS))
        with database.write() as connection:
            for table in ("webhook_customers", "webhook_endpoints"):
                connection.execute(text(f"UPDATE {table} SET created_at = now() - interval '{_DAYS} days'"))
        values = seed.values_for(range(events), "c", customers, "succeeded", failed_in_101=2)
        seed.large_log(database, values | {"step": seconds / events, "with_keys": True, **changes})
        print(f"  {events:,} events seeded in {time.monotonic() - started:.0f} s", file=sys.stderr)
        with Installation(checkout, rig, workers, DATABASE_URL=url) as site:
            yield site


def _pages(rig: Rig, empty: Installation, full: Installation) -> Iterator[Row]:
    """The p95 of 60 requests for each read. Searches by reference ask every partition, and count apart."""
    of_empty, of_full = readers(empty), readers(full)
    ratios: dict[bool, list[float]] = {False: [], True: []}
    pages: list[tuple[float, float]] = []
    for path in (each for each in of_empty if re.search("deliveries|events|search", each)):
        pairs = [(_seconds(of_empty[path]), _seconds(of_full[path])) for _ in range(rig.scaled(60, 5))]
        before, after = (percentile(each, 0.95) for each in zip(*pairs, strict=True))
        print(f"  {path}: {before:.1f} ms, then {after:.1f} ms", file=sys.stderr)
        ratios[is_search := "search" in path or "reference" in path].append(100 * after / before)
        pages += [] if is_search else pairs
    before, after = (percentile(each, 0.95) for each in zip(*pages, strict=True))
    yield Row([Figure("the p95 of all requests for the log's pages", after, "ms")])
    yield Row([Figure("that, of the empty log's", 100 * after / before, "%", at_most=115)])
    for is_search, found in ratios.items():
        name = f"the p95 of {len(found)} {'searches' if is_search else 'pages'}, of the empty log's"
        yield Row(
            [Figure(f"{name}: median", statistics.median(found), "%", at_most=None if is_search else 115)]
        )
        yield Row([Figure(f"{name}: highest", max(found), "%")])


def _seconds(read: Callable[[], object]) -> float:
    started = time.monotonic()
    read()
    return time.monotonic() - started


def _emit_and_drain(rig: Rig, site: Installation) -> tuple[float, float]:
    count = rig.scaled(_ROUND, 100)
    request = partial(api_request, "/v1/events", key=site.key)
    emits = [
        request(event(f"c{n % _CUSTOMERS}"), **{"Idempotency-Key": uuid.uuid4().hex}) for n in range(count)
    ]
    with site.workers_stopped():
        emitted = load.flat_out(site.port, emits).rate
        site.redis.client.flushall()  # So that each round earns its concurrency afresh.
        rig.tell_sink("reset")
    drained = rig.wait_for_arrivals(count)
    site.wait_until_idle()
    return emitted, drained


def _removing_a_day(site: Installation) -> list[Figure]:
    settings = Settings.from_env(site.env)
    with closing(Database(site.database_url)) as database, database.read() as connection:
        first, dropped, deleted, *_ = sorted(layout.read(connection))

        def wal_bytes(remove: Callable[[Services], None], before: int) -> int:
            days = (clock.to_microseconds(clock.now()) - before) / DAY
            connection.execute(text("CHECKPOINT"))
            start = connection.scalar(text("SELECT pg_current_wal_insert_lsn()"))
            with closing(Services(replace(settings, retention_days=days), for_worker=True)) as services:
                remove(services)
            return int(connection.scalar(text(f"SELECT pg_current_wal_insert_lsn() - '{start}'")))

        def dead_rows(names: str) -> int:
            time.sleep(2)  # A closed connection reports its statistics as it ends.
            return int(connection.scalar(text(_DELETED_ROWS), {"names": names}))

        wal_bytes(partitions.remove_expired, first.end)
        kinds = r"_\d{14}_", "_default$"
        before = list(map(dead_rows, kinds))
        dropping = wal_bytes(partitions.remove_expired, dropped.end)
        in_time_partitions, in_default = (
            dead_rows(names) - was for names, was in zip(kinds, before, strict=True)
        )
        until = clock.from_microseconds(deleted.end)
        deleting = wal_bytes(partial(retention.remove_before, cutoff=until), deleted.end)
    return [
        Figure("WAL for deleting a day's rows", deleting / 1e6, "MB"),
        Figure("WAL for removing a day, of that", 100 * dropping / deleting, "%", at_most=5),
        Figure("dead rows that it leaves in time partitions", max(in_time_partitions, 0), at_most=0),
        Figure("dead rows that it leaves in default partitions", in_default),
    ]
