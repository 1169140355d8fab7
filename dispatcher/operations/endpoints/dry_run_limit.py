"""Bounds what one customer can have a web process wait for: their code, and their servers."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dispatcher.common.errors import Throttled

_AT_ONCE = 4
_taken: Counter[str] = Counter()
_lock = threading.Lock()


@contextmanager
def taken(owner: str) -> Iterator[None]:
    with _lock:
        if _taken[owner] >= _AT_ONCE:
            raise Throttled("Several previews or trials of yours are running already. Try again shortly.")
        _taken[owner] += 1
    try:
        yield
    finally:
        with _lock:
            _taken[owner] -= 1
            if not _taken[owner]:
                del _taken[owner]
