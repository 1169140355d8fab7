"""What a small customer notices of each nuisance, with one web process and one worker."""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from bench import load
from bench.nuisances import NOBODY_CAN_EMIT, NOTHING_CAN_BE_SENT, NUISANCES
from bench.rig import DATA, Figure, Rig, add_endpoints, api_request, event, percentile
from dispatcher.serving.server import allow_many_sockets

_RATE = 25
_LEAST_SECONDS = 6
# A process's first emits compile statements and open connections. They count, but come before the nuisance.
_LEAD_SECONDS = 0.5
_HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"


def beside_nuisances(rig: Rig) -> Iterator[Figure]:
    allow_many_sockets()
    for name in NUISANCES:
        if re.search(os.getenv("BENCH_ONLY", ""), name):
            yield _measure(rig, name)


def _measure(rig: Rig, name: str) -> Figure:
    # The small customer has a process of its own, so that making the nuisance cannot slow it.
    with rig.stack(workers=1, WEB_CONCURRENCY=1) as stack, ProcessPoolExecutor(1) as apart:
        add_endpoints(stack.port, rig.urls("timed", 1), "timed")
        apart.submit(int).result()
        rig.tell_sink("reset")
        act, over = NUISANCES[name](rig, stack), stack.folder / "over"
        started, watching = time.monotonic(), apart.submit(_small_customer, stack.port, over)
        try:
            time.sleep(_LEAD_SECONDS)
            note = act()
            time.sleep(max(0, started + rig.scaled(_LEAST_SECONDS) - time.monotonic()))
        finally:
            over.touch()
        emits, probes = watching.result()
        accepted = sum(each.is_accepted for each in emits)
        rig.wait_for_arrivals(accepted, of="delays")
        arrivals = rig.tell_sink("all")["delays"]
        megabytes = _peak_megabytes(stack.web.family()[-1])
    emit, health = percentile([each.seconds for each in emits], 0.99), max(each.seconds for each in probes)
    arrival = percentile(arrivals or [0], 0.99)
    measured = f"emit p99 {emit:.0f} ms, arrival p99 {arrival:.0f} ms"
    measured += f", /healthz {health * 1000:.0f} ms, {megabytes:.0f} MB"
    notes = [measured, note, accepted < len(emits) and f"{len(emits) - accepted} of {len(emits)} refused"]
    is_served, target = max(emit, arrival) < 250 and accepted == len(emits), "250 ms, 250 ms"
    if name == NOBODY_CAN_EMIT:
        is_served, target = emit < 5000, "a refusal in 5 s"
    elif name == NOTHING_CAN_BE_SENT:
        is_served, target = emit < 250 and accepted == len(emits), "250 ms, all arrive afterwards"
    is_met = is_served and health < 1 and megabytes < 400
    return Figure(name, "; ".join(filter(None, notes)), f"{target}, 1 s, 400 MB", is_met)


def _small_customer(port: int, over: Path) -> tuple[list[load.Timed], list[load.Timed]]:
    def emit(_number: int, due: float) -> bytes:
        return api_request("/v1/events", event("timed0", {"sent": due, **DATA}))

    def goes_on(so_far: float) -> bool:
        return not (so_far and over.exists())

    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(load.timed, port, lambda *_: _HEALTH, 5, goes_on)
        return load.timed(port, emit, _RATE, goes_on), probing.result()


def _peak_megabytes(pid: int) -> float:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6
