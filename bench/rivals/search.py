"""The highest rate that holds, found in few steps."""

import math
from collections.abc import Callable

FIRST_RATE = 200
LOWEST_RATE = 5
SHORT_STEP, LONG_STEP = 3, 10
HALVINGS = 4


def highest_rate(holds: Callable[[float, float], bool], ceiling: float) -> float:
    """`holds` gets a rate and seconds. The result has held for a long step, or is 0."""
    high = min(FIRST_RATE, ceiling)
    # A second try, since one hiccup here would cap the result.
    while high < ceiling and (holds(high, SHORT_STEP) or holds(high, SHORT_STEP)):
        high = min(2 * high, ceiling)
    if high == ceiling and holds(high, LONG_STEP):
        return high
    while high > LOWEST_RATE:
        # Below the last short step, which may have held only because its backlog had no time to grow.
        low, best = high / 2.5, 0.0
        for _ in range(HALVINGS):
            middle = math.sqrt(low * high)
            if holds(middle, LONG_STEP):
                low = best = middle
            else:
                high = middle
        if best:
            return best
    return 0
