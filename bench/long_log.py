"""Lists, searches, overviews and charts, at 100,000 stored deliveries and at 1,000,000."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench import seed
from bench.rig import Figure, Rig, add_endpoints, percentile
from dispatcher.common import clock
from tests.pages.visitors import Visitor, new_account
from tests.support.stack import Stack

CUSTOMERS = 100
FAILED_IN_101 = 2
REQUESTS = 40


def reading(rig: Rig) -> Iterator[Figure]:
    small, large = rig.scaled(100_000, 1000), rig.scaled(1_000_000, 2000)
    before, after = {}, {}
    with rig.stack(workers=0) as short_log, rig.stack(workers=0) as long_log:
        for stack, count in ((short_log, small), (long_log, large)):
            add_endpoints(stack.port, rig.urls("instant", CUSTOMERS))
            seed.log(stack.services.database, range(count), "c", CUSTOMERS, "succeeded", FAILED_IN_101)
        readers, at_length = _readers(short_log), _readers(long_log)
        for name in readers:
            before[name], after[name] = rig.medians(partial(_p95s, rig, readers[name], at_length[name]))
            print(f"  {name}: {before[name]:.1f} ms, then {after[name]:.1f} ms", file=sys.stderr)
    slowest = max(after, key=lambda name: after[name])
    steepest = max(after, key=lambda name: after[name] / before[name])
    growth = after[steepest] / before[steepest]
    work = f"the slowest of {len(readers)} lists, searches and charts, {large:,} deliveries"
    yield Figure(work, f"p95 {after[slowest]:.0f} ms ({slowest})", "100 ms", after[slowest] < 100)
    yield Figure(
        f"  the most growth from {small:,}", f"{growth:.1f} times ({steepest})", "2 times", growth < 2
    )


def _readers(stack: Stack) -> dict[str, Callable[[], object]]:
    visitor = Visitor(stack)
    visitor.sign_in(new_account(stack))
    page = stack.api.get("/v1/deliveries", customer="c7", limit=5)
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
    readers: dict[str, Callable[[], object]] = {}
    readers |= {path: partial(stack.api.call, "GET", path.format(**names)) for path in api}
    return readers | {path: partial(visitor.get, path.format(**names)) for path in pages}


def _p95s(rig: Rig, *reads: Callable[[], object]) -> list[float]:
    """They take turns, so that a slow spell of the machine hits them alike."""

    def once(read: Callable[[], object]) -> float:
        started = time.monotonic()
        read()
        return time.monotonic() - started

    rounds = [[once(read) for read in reads] for _ in range(rig.scaled(REQUESTS))]
    return [percentile(seconds, 0.95) for seconds in zip(*rounds, strict=True)]
