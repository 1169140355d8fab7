"""Notices that a worker, though alive, has stopped getting anywhere."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Progress:
    """A step is stalled once it has been running, or failing each time, for `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: dict[tuple[str, object], float] = {}

    def watch(self, name: str, step: Callable[P, T]) -> Callable[P, T]:
        """For a step that waits out an outage by itself, and may be running several times at once."""

        def watched(*arguments: P.args, **options: P.kwargs) -> T:
            self._since[key := (name, object())] = time.monotonic()
            try:
                return step(*arguments, **options)
            finally:
                del self._since[key]

        return watched

    def watch_repeated(self, name: str, step: Callable[[], T]) -> Callable[[], T]:
        """For a step that is called again after it raises."""

        def watched() -> T:
            self._since.setdefault((name, None), time.monotonic())
            result = step()
            del self._since[name, None]
            return result

        return watched

    def stalled(self) -> list[str]:
        long_ago = time.monotonic() - self._patience
        return sorted({name for (name, _), since in self._since.items() if since < long_ago})
