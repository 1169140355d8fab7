"""What a small customer notices of each nuisance, with one web process and one worker."""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import load
from bench.figures import Figure, Row, percentile
from bench.installation import Installation
from bench.nuisances import NOBODY_CAN_EMIT, NOTHING_CAN_BE_SENT, NUISANCES
from bench.rig import Rig, api_request, chosen, event, payload

_RATE = 25
_LEAST_SECONDS = 6
# A process's first emits compile statements and open connections. They count, but come before the nuisance.
_LEAD_SECONDS = 0.5
_HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"


def beside_nuisances(rig: Rig) -> Iterator[Row]:
    for name in chosen(NUISANCES):
        yield from rig.in_turn(partial(_measure, rig, name))


def _measure(rig: Rig, name: str, checkout: Path) -> list[Figure]:
    # The small customer has a process of its own, so that making the nuisance cannot slow it.
    with Installation(checkout, rig, 1, WEB_CONCURRENCY=1) as site, ProcessPoolExecutor(1) as apart:
        site.add_endpoints(rig.urls("instant", 1), "small")
        apart.submit(int).result()
        rig.tell_sink("reset")
        act, over = NUISANCES[name](rig, site), site.folder / "over"
        started, watching = time.monotonic(), apart.submit(_small_customer, site.port, site.key, over)
        try:
            time.sleep(_LEAD_SECONDS)
            act()
            lasted = time.monotonic() - started - _LEAD_SECONDS
            time.sleep(max(0, rig.scaled(_LEAST_SECONDS) - lasted))
        finally:
            over.touch()
        emits, probes = watching.result()
        accepted = sum(each.is_accepted for each in emits)
        rig.wait_for_arrivals(accepted, of="delays")
        arrival = percentile(rig.tell_sink("delays") or [0], 0.99)
        [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{site.web.family()[-1]}/status").read_text())
    emit, can_emit = percentile([each.seconds for each in emits], 0.99), name != NOBODY_CAN_EMIT
    return [
        Figure(name, lasted, "s"),
        Figure("emit p99", emit, "ms", at_most=250 if can_emit else 5000),
        Figure("emits rejected", len(emits) - accepted, at_most=0 if can_emit else None),
        Figure(
            "arrival p99", arrival, "ms", at_most=250 if can_emit and name != NOTHING_CAN_BE_SENT else None
        ),
        Figure("the slowest /healthz", max(each.seconds for each in probes) * 1000, "ms", at_most=1000),
        Figure("web's memory", int(kilobytes) * 1024 / 1e6, "MB", at_most=400),
    ]


def _small_customer(port: int, key: str, over: Path) -> tuple[list[load.Sent], list[load.Sent]]:
    def emit(_number: int, due: float) -> bytes:
        return api_request("/v1/events", event("small0", payload(sent=due)), key)

    def goes_on(so_far: float) -> bool:
        return not (so_far and over.exists())

    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(load.on_schedule, port, lambda *_: _HEALTH, 5, goes_on)
        return load.on_schedule(port, emit, _RATE, goes_on), probing.result()
