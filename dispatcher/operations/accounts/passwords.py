"""Staff's passwords. A hash takes 32 MB and a twentieth of a second, and a stranger can ask for many."""

import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import gevent
from werkzeug.security import check_password_hash, generate_password_hash

from dispatcher.common import tokens
from dispatcher.common.errors import Invalid, Overloaded

T = TypeVar("T")

SHORTEST = 12
_LOCK_WAIT_SECONDS = 10
_hash_lock = threading.Lock()


def hashed(password: str, repeated: str | None = None) -> str:
    """Spaces around a password come from pasting, so they count neither here nor at sign-in."""
    if len(password.strip()) < SHORTEST:
        raise Invalid(f"needs {SHORTEST} or more characters.", field="password")
    if repeated is not None and repeated.strip() != password.strip():
        raise Invalid("was not typed the same way twice.", field="password")
    return _in_thread(lambda: generate_password_hash(password.strip()))


def matches(password: str, password_hash: str | None) -> bool:
    return _in_thread(lambda: check_password_hash(password_hash or _decoy(), password.strip()))


def _in_thread(hashing: Callable[[], T]) -> T:
    """One at a time and in a real thread, so the process serves others meanwhile."""
    if not _hash_lock.acquire(timeout=_LOCK_WAIT_SECONDS):
        raise Overloaded("Too many passwords are waiting to be checked. Try again shortly.")
    try:
        result: T = gevent.get_hub().threadpool.apply(hashing)
    finally:
        _hash_lock.release()
    return result


@cache
def _decoy() -> str:
    """Checked in place of a missing hash, so that the time taken does not reveal who has an account."""
    return generate_password_hash(tokens.new("decoy"))
