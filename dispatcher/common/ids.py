"""Ids: a prefix, the microsecond of creation and random bits, so they sort by time."""

import os
import threading
import time
from datetime import datetime

from dispatcher.common import clock

_TIME_DIGITS = 13
_BASE_32 = b"0123456789abcdefghijklmnopqrstuv" * 8
_lock = threading.Lock()
_latest = 0


def new(prefix: str) -> str:
    """With 80 random bits."""
    return f"{prefix}_{_next_microsecond():013x}{os.urandom(10).hex()}"


def short(prefix: str) -> str:
    """With 30, for ids that fill the log's indexes.

    At 10,000 a second, two processes make the same one about once a year. That insert loses a race.
    """
    return f"{prefix}_{_next_microsecond():013x}{os.urandom(6).translate(_BASE_32).decode()}"


def _next_microsecond() -> int:
    """Ids made by one process sort in the order they were made, even if its clock steps back."""
    global _latest
    with _lock:
        _latest = max(_latest + 1, time.time_ns() // 1000)
        return _latest


def created_at(made_id: str) -> datetime:
    return clock.from_microseconds(int(made_id.partition("_")[2][:_TIME_DIGITS], 16))


def floor(prefix: str, moment: datetime) -> str:
    """Sorts before every id made at or after `moment`, which turns a time filter into an id range."""
    microsecond = min(max(clock.to_microseconds(moment), 0), 16**_TIME_DIGITS - 1)
    return f"{prefix}_{microsecond:013x}"
