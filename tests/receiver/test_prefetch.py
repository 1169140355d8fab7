"""Quick handlers share commits, and a slow or dying one costs the other prefetched events nothing."""

import threading
from collections import Counter

import pytest
from sqlalchemy import Engine, event

from dispatcher.receiver import Router, prefetch
from dispatcher.receiver.claims import Claims
from tests.receiver import handlers
from tests.support.waiting import wait_for


def fill(harness, count):
    names = [f"evt_{number:03}" for number in range(count)]
    for name in names:
        harness.send(name)
    return names


def routing(handler):
    router = Router()
    router.on("*")(handler)
    return router


@pytest.mark.slow
def test_quick_handlers_share_commits_and_run_once_each_in_order(harness, monkeypatch):
    monkeypatch.setattr(prefetch, "SECONDS", 600)
    names, seen, commits = fill(harness, 127), [], []

    def count(_connection):
        commits.append(1)

    event.listen(Engine, "commit", count)
    try:
        harness.drain(routing(lambda event, session: seen.append(event.id)))
    finally:
        event.remove(Engine, "commit", count)
    assert seen == names
    assert len(commits) < 60
    assert Counter((each.status, each.attempts) for each in harness.entries()) == {("processed", 1): 127}


def test_a_slow_handler_gives_the_other_prefetched_events_to_others(harness, monkeypatch):
    monkeypatch.setattr(prefetch.Prefetch, "next_size", lambda _: 10)
    names, is_slow, release = fill(harness, 6), threading.Event(), threading.Event()

    def handle(event, session):
        if event.id == names[2]:
            is_slow.set()
            release.wait(60)

    with harness.processing(routing(handle)):
        wait_for(is_slow.is_set)
        wait_for(lambda: harness.status(names[1]) == "processed")
        wait_for(lambda: harness.drain(handlers.router) or harness.effects() == names[3:])
        release.set()
        wait_for(lambda: not harness.entries(status="pending"))
    assert {each.attempts for each in harness.entries()} == {1}


def test_after_a_crash_the_prefetched_events_go_one_at_a_time(harness):
    names = fill(harness, 4)
    assert len(Claims(harness.database, "died with several", ["standard"], lease=0).take(10)) == 4
    dying = Claims(harness.database, "dies again", ["standard"], lease=0)
    assert [len(dying.take(10)) for _ in range(4)] == [1] * 4
    harness.drain(handlers.router)
    assert harness.effects() == names
