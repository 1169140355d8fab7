"""A step that a worker repeats for as long as it runs."""

import time
from collections.abc import Callable

import gevent
from gevent.event import Event

REST_AFTER_ERROR = 0.5


class Loop:
    """`step` returns the seconds to rest. An error goes to `report`, and does not end the loop."""

    def __init__(self, step: Callable[[], float], report: Callable[[Exception], None]) -> None:
        self._step, self._report = step, report
        self._woken = Event()
        self._resting_until = 0.0

    def wake(self, within: float = 0) -> None:
        if not self._resting_until or time.monotonic() + within < self._resting_until:
            self._woken.set()

    def run(self) -> None:
        while True:
            self._woken.clear()
            self._resting_until = 0
            try:
                rest = self._step()
            except Exception as error:
                self._report(error)
                gevent.sleep(REST_AFTER_ERROR)
                continue
            self._resting_until = time.monotonic() + rest
            self._woken.wait(rest)


def sooner(wait: float | None, poll: float) -> float:
    return poll if wait is None else min(wait, poll)
