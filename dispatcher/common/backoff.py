"""The one retry curve: for deliveries, probes and the receiver's handlers."""

import random

import tenacity

JITTER = 0.2
_RETRYING = tenacity.Retrying()


def delay(attempt: int, base: float, factor: float, cap: float) -> float:
    """Seconds to wait after attempt number `attempt`: min(base * factor^(attempt-1), cap), give or take."""
    state = tenacity.RetryCallState(_RETRYING, None, (), {})
    state.attempt_number = attempt
    curve = tenacity.wait_exponential(multiplier=base, exp_base=factor, max=cap)
    return curve(state) * random.uniform(1 - JITTER, 1 + JITTER)
