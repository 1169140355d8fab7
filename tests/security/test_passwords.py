"""Hashing is slow on purpose, and anyone can ask for it."""

import gevent
import pytest

from dispatcher.common.errors import Overloaded, Throttled, Unauthenticated
from dispatcher.operations.accounts import passwords, staff_sessions
from tests.pages.visitors import PASSWORD, new_account


@pytest.mark.parametrize(
    "work", [lambda: passwords.hashed(PASSWORD), lambda: passwords.matches(PASSWORD, None)]
)
def test_other_requests_go_on_during_a_hash_and_another_hash_waits(work, monkeypatch):
    monkeypatch.setattr(passwords, "_LOCK_WAIT_SECONDS", 0)
    first, second = gevent.spawn(work), gevent.spawn(pytest.raises, Overloaded, work)
    assert "Try again shortly" in str(second.get().value)
    first.get()
    assert passwords.matches(f" {PASSWORD}\n", passwords.hashed(PASSWORD))


def test_a_sign_in_that_timed_out_waiting_is_no_guess_and_forgives_none(stack, monkeypatch):
    email = new_account(stack)
    monkeypatch.setattr(passwords, "_LOCK_WAIT_SECONDS", 0)

    def refused(problem, password, times):
        for _ in range(times):
            with pytest.raises(problem):
                staff_sessions.sign_in(stack.services, email, password, staff_sessions.Browser(email))

    refused(Unauthenticated, "a wrong guess", 4)
    with passwords._hash_lock:
        refused(Overloaded, PASSWORD, 3)
    refused(Unauthenticated, "a wrong guess", 1)
    refused(Throttled, PASSWORD, 1)
