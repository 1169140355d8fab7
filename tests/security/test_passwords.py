"""Hashing is slow on purpose, and anyone can ask for it."""

import gevent
import pytest

from dispatcher.base.errors import Overloaded
from dispatcher.operations.identity import passwords
from tests.pages.visitors import PASSWORD


@pytest.mark.parametrize(
    "work", [lambda: passwords.hashed(PASSWORD), lambda: passwords.matches(PASSWORD, None)]
)
def test_other_requests_go_on_during_a_hash_and_another_hash_waits(work, monkeypatch):
    monkeypatch.setattr(passwords, "_WAIT_FOR_TURN", 0)
    first, second = gevent.spawn(work), gevent.spawn(pytest.raises, Overloaded, work)
    assert "Try again shortly" in str(second.get().value)
    first.get()
    assert passwords.matches(f" {PASSWORD}\n", passwords.hashed(PASSWORD))
