"""A long log: how fast it is read at 100,000 deliveries and at 1,000,000, and whether retention keeps up."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import load
from bench.figures import Figure, Row, percentile
from bench.installation import Installation
from bench.rig import Rig, api_request, database_bytes, event, payload
from dispatcher.common import clock
from tests.pages.visitors import PASSWORD, Visitor


def reading(rig: Rig) -> list[Row]:
    """The p95 of 40 requests for each list, search and chart, on both sizes of log by turns.

    The rows are written straight into SQL, for 100 customers with 2% of the deliveries failed.
    """
    small, large = rig.scaled(100_000, 1000), rig.scaled(1_000_000, 2000)

    def measure(checkout: Path) -> list[Figure]:
        p95s = []
        with Installation(checkout, rig, 0) as short_log, Installation(checkout, rig, 0) as long_log:
            for site, count in ((short_log, small), (long_log, large)):
                site.add_endpoints(rig.urls("instant", 100))
                site.seed(count, 100, "succeeded", failed_in_101=2)
            of_short, of_long = readers(short_log), readers(long_log)
            for path in of_short:
                before, after = _p95s(rig, of_short[path], of_long[path])
                print(f"  {path}: {before:.1f} ms, then {after:.1f} ms", file=sys.stderr)
                p95s.append((before, after))
        slowest, growth = max(after for _, after in p95s), max(after / before for before, after in p95s)
        return [
            Figure(f"the slowest p95 of {len(p95s)} reads, {large:,} deliveries", slowest, "ms", at_most=100),
            Figure(f"the most growth from {small:,}", growth, "times", at_most=2),
        ]

    return rig.in_turn(measure)


def readers(site: Installation) -> dict[str, Callable[[], object]]:
    visitor = Visitor(site)
    site.cli("staff", "add", "bench@example.com", "--password-stdin", input=PASSWORD)
    visitor.sign_in("bench@example.com")
    page = site.api.get("/v1/deliveries", customer="c7", limit=5)
    delivery, theirs = page["data"][0], "/staff/customers/c7"
    names = {**delivery, "cursor": page["next_cursor"], "hour_ago": clock.rfc3339(clock.after(-3600))}
    names["half_day_ago"] = clock.rfc3339(clock.after(-12 * 3600))
    filters = ["", "customer=c7", "type=invoice.kind3", "type=none", "customer=c7&type=invoice.kind3"]
    filters += ["reference=order-707", "since={hour_ago}", "until={hour_ago}", "until={half_day_ago}"]
    statuses = ["status=failed", "status=succeeded", "status=cancelled", "status=failed&cause=http_403"]
    narrower = ["endpoint={endpoint}", "event={event}", "cursor={cursor}", "type=invoice.kind3&status=failed"]
    narrower += [
        "replay=failed",
        "customer=c7&status=failed",
        "endpoint={endpoint}&status=failed",
        "customer=c7&status=pending",
        "customer=c7&endpoint={endpoint}",
        "customer=c7&endpoint={endpoint}&status=failed",
        "endpoint={endpoint}&type=invoice.kind3",
    ]
    api = [f"/v1/events?{each}" for each in filters] + [
        f"/v1/deliveries?{each}" for each in filters + statuses + narrower
    ]
    api += ["/v1/events/{event}", "/v1/endpoints", "/v1/customers", "/v1/audit-log"]
    api += ["/v1/endpoints/{endpoint}/stats?period=week"]
    pages = ["/staff/", "/staff/?period=week", "/staff/deliveries", "/staff/events", "/staff/customers"]
    pages += [
        f"/staff/search?q={each}"
        for each in ("order-707", "Order %23707", "707", "{event}", "{id}", "c7", "{url}", "nothing")
    ]
    pages += [
        f"{theirs}/{each}"
        for each in ("", "deliveries", "deliveries?status=failed", "events", "deliveries/{id}")
    ]
    pages += [f"{theirs}/{each}" for each in ("search?q=707", "deliveries?type=invoice.kind3", "recover")]
    pages += ["/staff/deliveries?type=invoice.kind3&status=failed"]
    pages += [f"{theirs}/endpoints/{{endpoint}}?period={period}" for period in ("hour", "week")]
    found: dict[str, Callable[[], object]] = {}
    found |= {path: partial(site.api.call, "GET", path.format(**names)) for path in api}
    return found | {path: partial(visitor.get, path.format(**names)) for path in pages}


def _p95s(rig: Rig, *reads: Callable[[], object]) -> list[float]:
    """They take turns, so that a slow spell of the machine hits them alike."""

    def once(read: Callable[[], object]) -> float:
        started = time.monotonic()
        read()
        return time.monotonic() - started

    rounds = [[once(read) for read in reads] for _ in range(rig.scaled(40))]
    return [percentile(seconds, 0.95) for seconds in zip(*rounds, strict=True)]


def retention(rig: Rig) -> list[Row]:
    """The database's size and the delay to arrival, for 12 minutes of 1,000 events a second.

    Events are kept for a minute. Nothing is old enough in the first, which gives the p99 to compare with.
    """
    period, periods, rate, batch = rig.scaled(60, 2), 12, rig.scaled(20), 50

    def emit(key: str, number: int, due: float) -> bytes:
        # A microsecond apart, since the sink tells events apart by that time.
        events = [event(f"c{(number * batch + n) % 100}", payload(sent=due + n / 1e6)) for n in range(batch)]
        return api_request("/v1/events/batch", {"events": events}, key)

    def measure(checkout: Path) -> list[Figure]:
        site, sizes = Installation(checkout, rig, DISPATCHER_RETENTION_DAYS=period / 86400), []
        with site, ThreadPoolExecutor() as pool:
            site.add_endpoints(rig.urls("instant", 100))
            rig.tell_sink("reset")
            emitting = pool.submit(
                load.steady, site.port, partial(emit, site.key), rate, lambda s: s < period * periods
            )
            for _ in range(periods):
                time.sleep(period)
                sizes.append(database_bytes(site.database_url) / 1e6)
            rig.wait_for_arrivals(emitting.result() * batch, of="delays")
        delays = rig.tell_sink("delays")
        each = len(delays) // periods
        before, during = percentile(delays[each // 6 : each], 0.99), percentile(delays[2 * each :], 0.99)
        return [
            Figure(f"the database at {rate * batch:,} events/s, kept for {period} s", sizes[-1], "MB"),
            Figure("its growth in the last third", sizes[-1] - sizes[-5], "MB", at_most=round(sizes[0] / 5)),
            Figure("p99 from emit to arrival while old rows go", during, "ms", at_most=round(before * 1.2)),
        ]

    return rig.in_turn(measure)
