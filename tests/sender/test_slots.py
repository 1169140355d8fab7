"""How customers share a worker's slots once those run short."""

from collections import Counter

import pytest

from dispatcher.queues.endpoint_queues import Queues, Release, Window
from tests.support.servers import Redis

LARGE = 1_000_000


class SlowWorker:
    """Keeps what it claims, as a worker does whose endpoints are slow."""

    def __init__(self, queues, slots):
        self.queues, [self.shard], self.slots, self.flying = queues, queues.shards(), slots, []

    def fill(self, customer, endpoints, count, size=1, limit=20, is_deferred=False):
        for endpoint in (f"{customer}-{n}" for n in endpoints):
            self.queues.redis.hset(f"webhook:state:{endpoint}", "earned", limit)
            if is_deferred:
                self.queues.redis.hset(f"webhook:state:{endpoint}", "deferred", 1)
            due = [(f"{endpoint}-{n}", size) for n in range(count)]
            rules = {"version": 1, "interval": 0, "concurrency": limit}
            self.shard.enqueue([Window(endpoint=endpoint, customer=customer, due=due, **rules)])
        self.claim()

    def held(self):
        return Counter(each.customer for each in self.flying for _ in range(each.weight))

    def deferred(self):
        return sum(each.weight for each in self.flying if each.is_deferred)

    def claim(self, releases=()):
        before = len(self.flying)
        while claims := self.shard.claim(releases, 10, self.held(), self.slots, 60, self.deferred()).claims:
            self.flying += claims
            releases = ()
        return self.flying[before:]

    def answer(self, count):
        """The oldest requests end one by one. Returns the endpoints that their room went to."""
        served = []
        for _ in range(count):
            ended = self.flying.pop(0)
            served += [each.endpoint for each in self.claim([Release(ended.endpoint, ended.delivery)])]
        return served


@pytest.fixture
def worker(tmp_path):
    with Redis(tmp_path) as redis:
        queues = Queues(redis.url, 30)
        queues.shards()[0].mark_rebuilt()
        yield SlowWorker(queues, 2000)


@pytest.mark.parametrize(("count", "size"), [(20, 1), (2, LARGE)], ids=["hanging", "large"])
def test_one_customer_cannot_cut_anothers_default_concurrency(worker, count, size):
    worker.fill("many", range(100), count, size)
    worker.fill("other", [0], 50)
    assert worker.held()["other"] == 20


@pytest.mark.parametrize(("theirs", "ours"), [(LARGE, 70_000), (70_000, LARGE)])
def test_a_large_payload_gets_room_within_a_round_of_the_customers_who_hold_it(worker, theirs, ours):
    worker.slots = 200
    for customer in range(10):
        worker.fill(f"c{customer}", range(20), 30, theirs, limit=1)
    worker.fill("new", [0], 1, ours)
    assert not worker.held()["new"]
    assert "new-0" in worker.answer(20)


def test_small_payloads_leave_their_room_to_a_large_one_that_waits(worker):
    worker.slots = 200
    for customer in range(8):
        worker.fill(f"c{customer}", range(8), 40)
    worker.fill("new", [0], 1, 70_000)
    assert not worker.held()["new"]
    assert "new-0" in worker.answer(60)


def test_a_customers_endpoints_share_their_slots_equally(worker):
    worker.fill("many", range(100), 30, LARGE, limit=1)
    waiting = {f"many-{n}" for n in range(100)} - {each.endpoint for each in worker.flying}
    assert waiting
    assert set(worker.answer(len(waiting))) == waiting


def test_those_who_waited_for_room_leave_nothing_behind(worker):
    worker.fill("many", range(50), 1, LARGE)
    assert worker.queues.redis.keys("webhook:blocked*")
    worker.answer(50)
    assert not worker.queues.redis.keys("webhook:blocked*")


@pytest.mark.parametrize("is_deferred", [False, True], ids=["live events", "retries"])
def test_what_hangs_for_other_customers_leaves_a_slot_for_a_scheduled_event(worker, is_deferred):
    worker.slots = 200
    for number in range(5):
        worker.fill(f"slow{number}", range(50), 4, is_deferred=is_deferred)
    assert worker.held().total() > 120
    worker.fill("other", [0], 1, is_deferred=True)
    assert worker.held()["other"] == 1


def test_a_live_event_takes_its_customers_retries_no_further_than_their_share(worker):
    worker.slots = 200
    for number in range(150):
        worker.fill(f"slow{number}", range(2), 2, limit=1, is_deferred=True)
    assert worker.deferred() == 140
    for number in range(140, 150):
        worker.fill(f"slow{number}", ["live"], 1)
    assert (worker.deferred(), worker.held().total()) == (140, 150)
