"""Notices that a worker, though alive, has stopped getting anywhere."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Longer than the wait between two tries of anything.
_FAILURE_REMEMBERED = 120


class Progress:
    """A step is stalled once it has been running, or failing each time, for `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._running: dict[object, tuple[str, float]] = {}
        # The first and the latest of each step's failures in a row.
        self._failing: dict[str, tuple[float, float]] = {}

    def run(self, name: str, step: Callable[[], T]) -> T:
        self._running[key := object()] = (name, time.monotonic())
        try:
            return step()
        finally:
            del self._running[key]

    def failed(self, name: str) -> None:
        now = time.monotonic()
        self._failing[name] = (self._failing.get(name, (now, now))[0], now)

    def succeeded(self, name: str) -> None:
        self._failing.pop(name, None)

    def watch(self, name: str, step: Callable[[], T]) -> T:
        try:
            result = self.run(name, step)
        except Exception:
            self.failed(name)
            raise
        self.succeeded(name)
        return result

    def stalled(self) -> list[str]:
        now = time.monotonic()
        since = [*self._running.values()]
        since += [
            (name, first) for name, (first, last) in self._failing.items() if now - last < _FAILURE_REMEMBERED
        ]
        return sorted({name for name, start in since if now - start > self._patience})
