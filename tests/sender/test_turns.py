"""How customers share a worker's claims: the round, the head start and the half for the newest work."""

from collections import Counter

import pytest
from msgspec import Raw

from dispatcher.contract.inputs import NewEvent
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events.emitting import Emitter
from dispatcher.queues.endpoint_queues import Release
from dispatcher.worker import reconciler
from tests.sender.test_queues import Line

pytestmark = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
CROWD = [f"c{n:02}" for n in range(12)]


class Turns(Line):
    def endpoints(self, *owners, earned=50, **options):
        for owner in owners:
            endpoint_id = self.endpoint(owner, max_concurrency=50, **options)
            self.services.queues.redis.hset(f"webhook:state:{endpoint_id}", "earned", earned)

    def offer(self, customers, size=1):
        """An event for each, all at one instant."""
        batch = [NewEvent(customer=each, type="a", data=Raw(b"1" * size)) for each in customers]
        Emitter(self.services).emit_batch(SYSTEM, batch)

    def crowd(self, queued):
        self.endpoints(*CROWD)
        self.offer(CROWD * queued)

    def take(self, most=10, releases=(), slots=2000):
        return self.services.queues.claim(releases, most, {}, slots, 60).claims

    def served(self, *arguments, **options):
        return [each.customer for each in self.take(*arguments, **options)]


@pytest.fixture
def turns(start_stack):
    return Turns(start_stack(workers=0))


def test_an_endpoint_with_no_backlog_joins_the_round_ahead_of_those_with_one(turns):
    for customer, count in {"a": 60, "b": 60, "quiet": 1}.items():
        turns.endpoint(customer)
        turns.emit(customer, count)
    turns.wipe()
    reconciler.sweep(turns.services)
    turns.relay()  # Queues all three at one instant, so that only a head start can order them.
    assert [turns.served(1) for _ in range(3)] == [["quiet"], ["a"], ["b"]]


def test_a_queue_that_emits_have_filled_counts_as_a_backlog(turns):
    turns.endpoints("a", "b", "quiet")
    turns.offer([*"ab" * 40, *["quiet"] * 30])
    assert turns.served() == ["quiet"] * 6 + ["a", "b", "quiet", "a"]


def test_customers_take_turns_however_many_endpoints_they_have(turns):
    turns.endpoints(*["many"] * 10, "one")
    turns.offer(["many", "one"] * 40)
    claims = turns.take(8)
    assert [each.customer for each in claims] == ["many", "one"] * 4
    assert len({each.endpoint for each in claims}) == 5


def test_a_backlog_that_is_spread_over_many_endpoints_gets_no_extra_turns(turns):
    turns.crowd(40)
    turns.endpoints(*["many"] * 10)
    turns.offer(["many"] * 10)
    assert Counter(each for _ in range(13) for each in turns.served()) == dict.fromkeys([*CROWD, "many"], 10)


def test_a_round_of_short_queues_is_one_job_for_each(turns):
    turns.crowd(10)
    assert [each for _ in CROWD for each in turns.served(1)] == CROWD


def test_new_work_does_not_wait_for_a_round(turns):
    turns.crowd(10)
    turns.endpoints("busy")
    for _ in range(3):
        turns.offer(["busy"] * 2)
        assert turns.served().count("busy") == 2
        turns.offer(CROWD)


def test_a_queue_that_fell_behind_is_the_newest_again_with_each_event(turns):
    turns.endpoints("busy")
    turns.offer(["busy"] * 20)
    turns.crowd(10)
    turns.offer(["busy"])
    assert turns.served(2)[0] == "busy"


def test_a_burst_goes_out_beside_backlogs_with_no_further_event(turns):
    turns.crowd(40)
    turns.endpoints("burst")
    turns.offer(["burst"] * 25)
    assert Counter(each for _ in range(6) for each in turns.served())["burst"] == 25


def test_a_burst_that_waited_for_slots_is_among_the_newest_again(turns):
    turns.crowd(40)
    turns.endpoints("burst", earned=4)
    turns.offer(["burst"] * 8)
    first = [each for _ in range(3) for each in turns.take() if each.customer == "burst"]
    assert len(first) == 4
    releases = [Release(each.endpoint, each.delivery) for each in first]
    assert turns.served(releases=releases).count("burst") == 4


def test_a_busy_customer_with_many_endpoints_leaves_the_newest_their_share(turns):
    turns.crowd(10)
    turns.endpoints("small", *["many"] * 10)
    turns.offer(["small"])
    turns.offer(["many"] * 3)
    assert turns.served()[:2] == ["many", "small"]


def test_a_stream_of_newer_work_does_not_bury_a_burst(turns):
    turns.crowd(40)
    turns.endpoints("burst", *"vwxyz")
    turns.offer(["burst"] * 4)
    served = []
    for _ in range(3):
        turns.offer("vwxyz" * 2)
        served += turns.served()
    assert served.count("burst") == 4


def test_one_event_reaches_a_customers_ordered_endpoints_within_a_round(turns):
    turns.crowd(40)
    turns.endpoints(*["lines"] * 5, ordered=True)
    turns.offer(["lines"])
    turns.relay()
    assert turns.served()[:5] == ["lines"] * 5


def test_a_release_does_not_outrank_newer_work(turns):
    turns.endpoints("waited", earned=1)
    turns.endpoints("new")
    turns.offer(["waited"] * 2)
    [first] = turns.take()
    turns.offer(["new"])
    assert turns.served(releases=[Release(first.endpoint, first.delivery)]) == ["new", "waited"]


@pytest.mark.parametrize(("size", "slots", "left"), [(1, 2000, 5), (250_000, 2000, 5), (1, 2, 1), (1, 1, 1)])
def test_new_work_leaves_half_of_each_claim_to_the_round(turns, size, slots, left):
    turns.endpoints(*CROWD)
    turns.offer(CROWD)
    turns.services.queues.redis.delete("webhook:newest")
    turns.endpoints(*["new"] * 10)
    turns.offer(["new"], size)
    assert turns.served(slots=slots)[-left:] == CROWD[:left]


@pytest.mark.parametrize(("count", "size"), [(40, 1), (1, 300_000)], ids=["backlog", "large"])
def test_a_backlog_or_a_large_payload_gets_no_extra_turn(turns, count, size):
    turns.endpoints("small", "heavy")
    turns.offer(["small"] * 5)
    turns.offer(["heavy"] * count, size)
    assert turns.served()[:6] == ["small"] * 5 + ["heavy"]


def test_a_customer_with_nothing_queued_leaves_nothing_behind(turns):
    turns.endpoints(*CROWD)
    turns.offer(CROWD)
    assert len(turns.take(12)) == 12
    assert turns.services.queues.redis.exists("webhook:newest", "webhook:customers") == 0
