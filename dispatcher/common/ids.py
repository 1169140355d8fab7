"""Ids: a prefix, the microsecond of creation and random bits, so they sort by time."""

import os
import re
import threading
import time
from datetime import datetime

from dispatcher.common import clock

TIME_DIGITS = 13
# An event's stored id may start with its environment.
_TIME = re.compile(rf"(?:^|~)[a-z]+_([0-9a-f]{{{TIME_DIGITS}}})")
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
    return clock.from_microseconds(int(made_id.partition("_")[2][:TIME_DIGITS], 16))


def microsecond_in(any_id: str) -> int | None:
    """None unless it starts as ours do."""
    return int(found[1], 16) if (found := _TIME.search(any_id)) else None


def floor(prefix: str, moment: datetime) -> str:
    """Sorts before every id made at or after `moment`, which turns a time filter into an id range."""
    microsecond = min(max(clock.to_microseconds(moment), 0), 16**TIME_DIGITS - 1)
    return f"{prefix}_{microsecond:013x}"
