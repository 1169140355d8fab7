"""What a benchmark measures, and how it is printed."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None


class Row(NamedTuple):
    """Every sample of one figure: this checkout's, and those taken by turns with them, if any."""

    ours: Sequence[Figure]
    theirs: Sequence[Figure] = ()

    def cells(self) -> list[str]:
        compared = [_median(self.theirs), self._ratio()] if self.theirs else []
        return [self.ours[0].name, _median(self.ours), *compared, self._goal()]

    def _ratio(self) -> str:
        """Of neighbouring samples, since the machine's speed drifts."""
        if not all(each.value for each in self.theirs):
            return ""
        ratios = [ours.value / theirs.value for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    def _goal(self) -> str:
        figure, value = self.ours[0], statistics.median(each.value for each in self.ours)
        if figure.at_least is not None:
            return f"at least {figure.at_least:,}: {'met' if value >= figure.at_least else 'MISSED'}"
        if figure.at_most is not None:
            return f"at most {figure.at_most:,}: {'met' if value <= figure.at_most else 'MISSED'}"
        return ""


def _median(samples: Sequence[Figure]) -> str:
    value = statistics.median(each.value for each in samples)
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number} {samples[0].unit}".strip()


def percentile(seconds: Sequence[float], share: float) -> float:
    """In milliseconds."""
    return sorted(seconds)[min(len(seconds) - 1, int(len(seconds) * share))] * 1000
