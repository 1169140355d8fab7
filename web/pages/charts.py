"""Lays counts out for the charts, on a canvas that is 100 units high and one unit wide for each step."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, count, groupby
from typing import NamedTuple

from flask import request

from dispatcher.contract import documents
from dispatcher.contract.inputs import StatsQuery
from dispatcher.views import Traffic, TrafficPoint

# One failure among thousands of successes must still be seen.
_THINNEST = 2.0


class Bar(NamedTuple):
    point: TrafficPoint
    succeeded: float
    failed: float


class Plot(NamedTuple):
    bars: list[Bar]
    most_attempts: int
    # An SVG path, broken wherever a step had no attempts.
    latency: str
    slowest_ms: int


class Part(NamedTuple):
    name: str
    y: float
    height: float


class Stacks(NamedTuple):
    bars: list[list[Part]]
    most: int


def stacks(steps: Sequence[Mapping[str, int]]) -> Stacks:
    """A bar for each step, with a part for each of its counts from the bottom up."""
    most = _round_up(max(sum(counts.values()) for counts in steps))
    bars = []
    for counts in steps:
        heights = [_height(each, most) for each in counts.values()]
        tops = (round(100 - each, 1) for each in accumulate(heights))
        bars.append(list(map(Part, counts, tops, heights)))
    return Stacks(bars, most)


def plot(traffic: Traffic) -> Plot:
    points = traffic.points
    most = _round_up(max(point.succeeded + point.failed for point in points))
    slowest = _round_up(max(point.mean_duration_ms or 0 for point in points))
    bars = [Bar(point, _height(point.succeeded, most), _height(point.failed, most)) for point in points]
    places = (
        None
        if point.mean_duration_ms is None
        else f"{x + 0.5},{100 - 100 * point.mean_duration_ms / slowest:.1f}"
        for x, point in enumerate(points)
    )
    runs = (filter(None, run) for is_measured, run in groupby(places, bool) if is_measured)
    return Plot(bars, most, " ".join(f"M{' L'.join(run)} h0" for run in runs), slowest)


def chosen_period(load: Callable[[StatsQuery], Traffic]) -> tuple[str, Traffic]:
    """The period in the address. Without one, a day, or an hour if all of the day's traffic fits in it."""
    if period := request.args.get("period"):
        return period, load(documents.convert({"period": period}, StatsQuery))
    day = load(StatsQuery())
    if any(point.succeeded + point.failed for point in day.points[:-2]):
        return "day", day
    return "hour", load(StatsQuery(period="hour"))


def _height(value: int, top: int) -> float:
    return round(max(100 * value / top, _THINNEST), 1) if value else 0


def _round_up(value: int) -> int:
    return next(top for power in count() for step in (1, 2, 3, 5) if (top := int(step * 10**power)) >= value)
