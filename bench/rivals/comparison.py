"""Takes each measurement of each contender in turn, and words the rows."""

import math
import resource
import signal
import statistics
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.rig import Figure, Rig
from bench.rivals import trials
from bench.rivals.contender import Contender
from bench.rivals.ours import Ours
from bench.rivals.outpost import Outpost
from bench.rivals.svix import Svix
from bench.rivals.traffic import Traffic, through
from bench.rivals.trials import BATCH, STEADY_RATE, Numbers

Entrants = Mapping[type[Contender], Callable[[], Contender]]
Results = dict[str, Numbers]


def compare(rig: Rig, svix: Path | None = None, outpost: Path | None = None) -> Iterator[Figure]:
    _allow_many_connections()
    entrants: dict[type[Contender], Callable[[], Contender]] = {Ours: partial(Ours, rig)}
    for rival, binary in ((Svix, svix), (Outpost, outpost)):
        if binary:
            entrants[rival] = partial(rival, rig, binary)
        else:
            yield Figure(rival.name, f"not measured: no `--{rival.name.lower()}` was given")
    yield from _rates(rig, entrants, "instant", "instant replies")
    yield from _rates(rig, entrants, "slow", "100 ms replies")
    yield from _costs(_in_turn(rig, entrants, trials.costs))
    hanging = _in_turn(rig, entrants, trials.beside_hanging)
    yield from _rows("a healthy endpoint beside hanging ones", hanging, _hanging)
    yield from _rows("events lost when Redis is wiped", _in_turn(rig, entrants, trials.wiped_redis), _losses)


def _in_turn(rig: Rig, entrants: Entrants, trial: Callable[[Rig, Traffic], Numbers]) -> Results:
    """Medians. Each run has a different one go first, since the machine's speed drifts."""
    order = list(entrants)
    runs: dict[str, list[Numbers]] = {each.name: [] for each in order}
    for _ in range(rig.runs):
        for each in order:
            # Or the last one's buffers and unwritten pages would count against this one.
            rig.postgres.process.stop(signal.SIGINT)
            rig.postgres.start()
            with through(entrants[each]()) as traffic:
                runs[each.name].append(trial(rig, traffic))
        order.append(order.pop(0))
    return {
        name: {key: statistics.median(run[key] for run in its) for key in its[0]}
        for name, its in runs.items()
    }


def _rates(rig: Rig, entrants: Entrants, kind: str, replies: str) -> Iterator[Figure]:
    singles = _in_turn(rig, entrants, partial(trials.steady_rate, kind=kind, batch=1))
    batching = {each: make for each, make in entrants.items() if each.has_batches}
    batches = _in_turn(rig, batching, partial(trials.steady_rate, kind=kind, batch=BATCH))
    for how, results in (("single emits", singles), (f"batches of {BATCH}", batches)):
        ours = results[Ours.name]["rate"]
        yield Figure(f"steady rate at p99 under 1 s, {how}, {replies}: ours", f"{ours:,.0f}/s")
        for name in (name for name in singles if name != Ours.name):
            theirs = results.get(name, singles[name])["rate"]
            work = f"  {name}" if name in results else f"  {name}, which takes only single emits"
            ratio = f", ours is {ours / theirs:.2f} times that" if theirs else ""
            yield Figure(work, f"{theirs:,.0f}/s{ratio}", "ahead", ours > theirs)


def _costs(results: Results) -> Iterator[Figure]:
    def cpu(numbers: Numbers) -> str:
        behind = numbers["undelivered"]
        warning = f"; it did not keep up, and {behind:,.0f} events are not counted" if behind else ""
        return _by_part(numbers, "cpu", "{:.2f}", "ms") + warning

    yield from _rows(f"CPU for one event at {STEADY_RATE}/s", results, cpu)
    yield from _rows("disk for one event of 1 kB", results, lambda numbers: f"{numbers['disk']:,.0f} bytes")
    yield from _rows(
        f"memory at {STEADY_RATE}/s", results, lambda numbers: _by_part(numbers, "memory", "{:,.0f}", "MB")
    )


def _rows(work: str, results: Results, word: Callable[[Numbers], str]) -> Iterator[Figure]:
    for name, numbers in results.items():
        yield Figure(f"{work}: ours" if name == Ours.name else f"  {name}", word(numbers))


def _by_part(numbers: Numbers, what: str, form: str, unit: str) -> str:
    parts = {key.removeprefix(f"{what} "): value for key, value in numbers.items() if key.startswith(what)}
    each = ", ".join(f"{part} {form.format(value)}" for part, value in parts.items())
    return f"{form.format(sum(parts.values()))} {unit} ({each})"


def _hanging(numbers: Numbers) -> str:
    delay = f"p99 {numbers['p99']:,.0f} ms" if math.isfinite(numbers["p99"]) else "over 1% never came"
    return f"{delay}, beside {numbers['hung']:,.0f} hung requests"


def _losses(numbers: Numbers) -> str:
    words = f"{numbers['lost']:,.0f} of {numbers['acknowledged']:,.0f} acknowledged"
    if numbers["lost"]:
        words += f", {numbers['lost before']:,.0f} of them from before the wipe"
    if rescued := numbers["stuck"] - numbers["lost"]:
        words += f"; another {rescued:,.0f} came only after a restart"
    return words


def _allow_many_connections() -> None:
    """Children inherit this. The usual 1,024 files would run out beside the hanging endpoints."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < 10_240:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_240) if hard > 0 else 10_240, hard))
