"""Limits each customer's concurrent dry runs, in which a web process waits for their code or server."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dispatcher.common.errors import Throttled

_AT_ONCE = 4
_running: Counter[str] = Counter()
_lock = threading.Lock()


@contextmanager
def taken(owner: str) -> Iterator[None]:
    with _lock:
        if _running[owner] >= _AT_ONCE:
            raise Throttled("Several previews or dry runs of yours are running already. Try again shortly.")
        _running[owner] += 1
    try:
        yield
    finally:
        with _lock:
            _running[owner] -= 1
            if not _running[owner]:
                del _running[owner]
