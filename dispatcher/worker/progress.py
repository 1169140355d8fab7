"""Notices that a worker, though alive, has stopped getting anywhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Longer than the wait between two tries of anything.
_FAILURE_REMEMBERED = 120


class Progress:
    """A step is stalled once it has been running, or failing each time, for `limit` seconds."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._running: dict[object, tuple[str, float]] = {}
        # The first and the latest of each step's failures in a row.
        self._failing: dict[str, tuple[float, float]] = {}

    @contextmanager
    def watching(self, step: str) -> Iterator[None]:
        self._running[key := object()] = (step, time.monotonic())
        try:
            yield
            self._failing.pop(step, None)
        except Exception:
            now = time.monotonic()
            self._failing[step] = (self._failing.get(step, (now, now))[0], now)
            raise
        finally:
            del self._running[key]

    def stalled(self) -> list[str]:
        now = time.monotonic()
        since = [*self._running.values()]
        since += [
            (step, first) for step, (first, last) in self._failing.items() if now - last < _FAILURE_REMEMBERED
        ]
        return sorted({step for step, start in since if now - start > self._limit})
