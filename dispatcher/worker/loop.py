"""One of a worker's standing tasks."""

import time
from collections.abc import Callable

import gevent
from gevent.event import Event
from redis import RedisError

from dispatcher.common import logs
from dispatcher.common.errors import Unavailable
from dispatcher.common.logs import log

_REST_AFTER_ERROR = 0.5


class Loop:
    """Repeats a step, which returns the seconds to rest. No error ends it."""

    def __init__(self, step: Callable[[], float], on_redis_error: Callable[[RedisError], None]) -> None:
        self._step = step
        self._on_redis_error = on_redis_error
        self._roused = Event()
        self._resting_until = 0.0
        self.greenlet = gevent.Greenlet(self._run)

    def rouse(self, within: float = 0) -> None:
        if not self._resting_until or time.monotonic() + within < self._resting_until:
            self._roused.set()

    def _run(self) -> None:
        while True:
            self._roused.clear()
            self._resting_until = 0
            try:
                rest = self._step()
            except Exception as error:
                self._report(error)
                gevent.sleep(_REST_AFTER_ERROR)
                continue
            self._resting_until = time.monotonic() + rest
            self._roused.wait(rest)

    def _report(self, error: Exception) -> None:
        if isinstance(error, RedisError):
            self._on_redis_error(error)
        elif not isinstance(error, Unavailable):
            log.error("worker_fault", **logs.fault(error))
