"""Ordinary things that weigh on a large installation. They have the form of those in nuisances.py.

Their own requests may be rejected or cut. Each returns figures of its own.
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, cycle, repeat

import psycopg

from bench import load
from bench.figures import Figure
from bench.installation import Installation
from bench.large_seed import CUSTOMERS, STAFF
from bench.nuisances import Act, connections
from bench.rig import Rig, api_request, event
from bench.seed import BIG
from dispatcher.common import clock, tokens
from tests.pages.visitors import Visitor

SECONDS = 10
_WAVE = 100_000
# For work that takes as long as it takes. What is left by then is reported.
_LONGEST_WAVE, _LONGEST_ERASURE = 300, 600


def _cookies(visitor: Visitor) -> dict[str, str]:
    return {"Cookie": "; ".join(f"{each.name}={each.value}" for each in visitor.session.cookies)}


def _portal_visit(site: Installation, read_only: bool = True) -> dict[str, str]:
    """The headers of a visitor to the big customer's portal."""
    link, visitor = (
        site.api.post(f"/v1/customers/{BIG}/portal-links", {"read_only": read_only}),
        Visitor(site),
    )
    visitor.request("GET", link["url"][link["url"].index("/portal/") :], 303, allow_redirects=False)
    return _cookies(visitor)


def _own_key(site: Installation) -> str:
    return site.api.post("/v1/keys", {"name": "theirs", "customer": BIG})["key"]


def _sending(site: Installation, requests: Iterable[bytes], clients: int, seconds: float) -> Act:
    def act() -> list[Figure]:
        statuses = Counter(each.status for each in load.regardless(site.port, requests, clients, seconds))
        print(f"  the nuisance's responses, with 0 for none: {dict(statuses)}", file=sys.stderr)
        served = sum(number for status, number in statuses.items() if 200 <= status < 300)
        return [Figure("its requests", statuses.total()), Figure("those served in full", served)]

    return act


def abandoned_searches(rig: Rig, site: Installation) -> Act:
    search = load.get(f"/portal/{BIG}/deliveries?channel=none", _portal_visit(site))
    return _sending(site, [search] * 30, 30, seconds=1)


def dry_runs(rig: Rig, site: Installation) -> Act:
    [endpoint] = site.api.every("/v1/endpoints", customer=BIG)
    everything = {"since": "2020-01-01T00:00:00Z", "dry_run": True}
    counting = api_request(f"/v1/endpoints/{endpoint['id']}/recover", everything, _own_key(site))
    return _sending(site, [counting] * 24, 24, rig.scaled(SECONDS))


def exports(rig: Rig, site: Installation) -> Act:
    export = load.get(f"/portal/{BIG}/deliveries.csv", _portal_visit(site))
    return _sending(site, [export] * 24, 24, rig.scaled(SECONDS))


def tight_loop(rig: Rig, site: Installation) -> Act:
    listing = load.get("/v1/deliveries?limit=250", {"Authorization": f"Bearer {_own_key(site)}"})
    return _sending(site, repeat(listing), 32, rig.scaled(SECONDS))


def flood_without_a_key(rig: Rig, site: Installation) -> Act:
    requests = [load.post("/v1/events", b"{}", {}), load.get("/v1/deliveries", {})]
    requests += [load.get(path, {}) for path in ("/staff/sign-in", f"/portal/{BIG}/", "/nothing")]
    return _sending(site, cycle(requests), rig.scaled(500, 10), rig.scaled(SECONDS))


def flood_with_wrong_keys(rig: Rig, site: Installation) -> Act:
    requests = (api_request("/v1/events", event(BIG, {}), tokens.new("dsk")) for _ in count())
    return _sending(site, requests, rig.scaled(500, 10), rig.scaled(SECONDS))


def flood_with_wrong_cookies(rig: Rig, site: Installation) -> Act:
    pages = {f"/portal/{BIG}/deliveries": "dispatcher_portal", "/staff/deliveries": "dispatcher_staff"}
    requests = (load.get(path, {"Cookie": f"{pages[path]}={tokens.new('dpl')}"}) for path in cycle(pages))
    return _sending(site, requests, rig.scaled(500, 10), rig.scaled(SECONDS))


def _unfinished_heads(parts: list[bytes], pause: float) -> Callable[[Rig, Installation], Act]:
    def prepare(rig: Rig, site: Installation) -> Act:
        def act() -> None:
            with suppress(TimeoutError):
                head = [b"GET /v1/events HTTP/1.1\r\nHost: a\r\n", *parts]
                connections(site.port, rig.scaled(4000), lambda: head, pause, rig.scaled(SECONDS))

        return act

    return prepare


def _reloading(rig: Rig, site: Installation, pages: dict[str, bytes]) -> Callable[[], list[Figure]]:
    """One person loads each page in turn, a few a second at most."""

    def act() -> list[Figure]:
        replies: dict[str, list[load.Reply]] = {name: [] for name in pages}
        end = time.monotonic() + rig.scaled(SECONDS)
        while time.monotonic() < end:
            for name, request in pages.items():
                replies[name] += load.regardless(site.port, [request], 1, seconds=30)
                time.sleep(0.2)
        figures = []
        for name, theirs in replies.items():
            figures += [
                Figure(name, statistics.median(each.seconds for each in theirs) * 1000, "ms"),
                Figure("its size", max(each.size for each in theirs) / 1000, "kB"),
            ]
        failed = sum(each.status != 200 for theirs in replies.values() for each in theirs)
        return [*figures, Figure("pages that failed", failed, at_most=0)]

    return act


def pages_with_types(rig: Rig, site: Installation) -> Act:
    paths = {
        "the catalog": "event-types",
        "the log": "deliveries",
        "the OpenAPI download": "event-types.json",
    }
    paths["the endpoint form"] = "endpoints/new"
    visit = _portal_visit(site, read_only=False)
    pages = {name: load.get(f"/portal/{BIG}/{path}", visit) for name, path in paths.items()}
    return _reloading(rig, site, pages)


def _schedule(rig: Rig, site: Installation, numbers: range, at: float) -> int:
    """Spread over the second after `at`, and over all customers. Returns how many were accepted."""
    customers = rig.scaled(CUSTOMERS)
    events = [
        event(f"c{n % customers}", {"id": f"in_{n}"})
        | {"deliver_at": clock.rfc3339(clock.from_microseconds(int(at * 1e6) + n * 7919 % 1_000_000))}
        for n in numbers
    ]
    batches = [events[start : start + 500] for start in range(0, len(events), 500)]
    requests = (api_request("/v1/events/batch", {"events": each}, site.key) for each in batches)
    replies = load.regardless(site.port, requests, 2, _LONGEST_WAVE)
    return sum(len(batches[each.number]) for each in replies if 200 <= each.status < 300)


def _rejected(rig: Rig, accepted: int) -> Figure:
    return Figure("scheduled events that were rejected", rig.scaled(_WAVE) - accepted, at_most=0)


def overview_beside_a_waiting_wave(rig: Rig, site: Installation) -> Act:
    staff = Visitor(site)
    staff.sign_in(STAFF)
    accepted = _schedule(rig, site, range(rig.scaled(_WAVE)), time.time() + 86400)
    reload = _reloading(rig, site, {"the overview": load.get("/staff/", _cookies(staff))})
    return lambda: [_rejected(rig, accepted), *reload()]


def wave(rig: Rig, site: Installation) -> Act:
    total, at_rest = rig.scaled(_WAVE), site.redis.client.info("memory")["used_memory"]
    # A few events for another day show how long all will take to be accepted.
    sample, started = range(max(1, total // 25)), time.time()
    _schedule(rig, site, sample, started + 86400)
    due = time.time() + 3 + (time.time() - started) * 25 * 1.5
    accepted = _schedule(rig, site, range(total), due)
    if (spare := due - time.time()) < 1:
        print(
            f"  The wave was due {1 - spare:.0f} s too early, so some of it went unmeasured.", file=sys.stderr
        )
    time.sleep(max(0, spare - 1))

    def arrived() -> int:
        seen = rig.tell_sink("count")
        return seen["count"] - seen["delays"]  # Only the small customer's events have a delay.

    def act() -> list[Figure]:
        while arrived() < accepted and time.time() < due + _LONGEST_WAVE:
            time.sleep(0.2)
        grown = site.redis.client.info("memory")["used_memory_peak"] - at_rest
        return [
            _rejected(rig, accepted),
            Figure("the wave's deliveries", arrived() / (time.time() - due), "/s"),
            Figure(f"those left after {_LONGEST_WAVE} s", max(0, accepted - arrived()), at_most=0),
            Figure("Redis's peak memory for each endpoint", grown / rig.scaled(CUSTOMERS), "bytes"),
        ]

    return act


def erasure(rig: Rig, site: Installation) -> Act:
    request = load.get(f"/v1/customers/{BIG}", {"Authorization": f"Bearer {site.api.key}"})

    def act() -> list[Figure]:
        [reply] = load.regardless(site.port, [request.replace(b"GET", b"DELETE", 1)], 1, seconds=60)
        end = time.monotonic() + _LONGEST_ERASURE
        # In SQL, since /v1/cleanups counts what is left each time.
        with psycopg.connect(site.database_url, autocommit=True) as connection:
            while connection.execute("SELECT 1 FROM webhook_erasures").fetchone() and time.monotonic() < end:
                time.sleep(0.5)
            [(left,)] = connection.execute(
                "SELECT count(*) FROM webhook_events WHERE customer_id = %s", [BIG]
            )
        return [
            Figure("the request to erase", reply.seconds * 1000, "ms"),
            Figure(f"events left after {_LONGEST_ERASURE} s", left, at_most=0),
        ]

    return act


# Each of these gets a copy of the database.
CHANGING: dict[str, Callable[[Rig, Installation], Act]] = {
    "staff reload the overview while 100,000 scheduled events wait": overview_beside_a_waiting_wave,
    "100,000 scheduled events come due in one second": wave,
    "the big customer is erased": erasure,
}
NUISANCES: dict[str, Callable[[Rig, Installation], Act]] = {
    "a visitor abandons 30 searches for a channel": abandoned_searches,
    "24 dry-run recoveries at once": dry_runs,
    "24 CSV exports at once": exports,
    "a customer's key lists deliveries in a tight loop": tight_loop,
    "a visitor reloads the pages that show 1,000 types": pages_with_types,
    "500 connections flood with no key": flood_without_a_key,
    "500 connections flood with wrong keys": flood_with_wrong_keys,
    "500 connections flood with wrong cookies": flood_with_wrong_cookies,
    "4,000 request heads stop at 720 kB": _unfinished_heads([b"X-Filler: %s\r\n" % (b"x" * 8000)] * 90, 0),
    "4,000 request heads trickle and never end": _unfinished_heads([b"X-Filler: x\r\n"] * 90, 1),
    **CHANGING,
}
