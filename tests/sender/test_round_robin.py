"""How customers share a worker's claims: the round, the head start and the half for the newest work."""

from collections import Counter

import pytest
from msgspec import Raw

from dispatcher.contract.inputs import NewEvent
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events.emitting import Emitter
from dispatcher.queues.endpoint_queues import Release
from dispatcher.worker import reconciler
from tests.sender.test_queues import QueueHarness
from tests.support.queues import only_shard

pytestmark = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
CROWD = [f"c{n:02}" for n in range(12)]


class Claims(QueueHarness):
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
        return only_shard(self.services).claim(releases, most, {}, slots, 60).claims

    def served(self, *arguments, **options):
        return [each.customer for each in self.take(*arguments, **options)]


@pytest.fixture
def claims(start_stack):
    return Claims(start_stack(workers=0))


def test_an_endpoint_with_no_backlog_joins_the_round_ahead_of_those_with_one(claims):
    for customer, count in {"a": 60, "b": 60, "quiet": 1}.items():
        claims.endpoint(customer)
        claims.emit(customer, count)
    claims.wipe()
    reconciler.sweep(claims.services)
    claims.relay()  # Queues all three at one instant, so that only a head start can order them.
    assert [claims.served(1) for _ in range(3)] == [["quiet"], ["a"], ["b"]]


def test_a_queue_that_emits_have_filled_counts_as_a_backlog(claims):
    claims.endpoints("a", "b", "quiet")
    claims.offer([*"ab" * 40, *["quiet"] * 30])
    assert claims.served() == ["quiet"] * 6 + ["a", "b", "quiet", "a"]


def test_customers_are_served_equally_however_many_endpoints_they_have(claims):
    claims.endpoints(*["many"] * 10, "one")
    claims.offer(["many", "one"] * 40)
    taken = claims.take(8)
    assert [each.customer for each in taken] == ["many", "one"] * 4
    assert len({each.endpoint for each in taken}) == 5


@pytest.mark.slow
def test_a_backlog_that_is_spread_over_many_endpoints_gets_no_extra_jobs(claims):
    claims.crowd(40)
    claims.endpoints(*["many"] * 10)
    claims.offer(["many"] * 10)
    assert Counter(each for _ in range(13) for each in claims.served()) == dict.fromkeys([*CROWD, "many"], 10)


def test_a_round_of_short_queues_is_one_job_for_each(claims):
    claims.crowd(10)
    assert [each for _ in CROWD for each in claims.served(1)] == CROWD


def test_new_work_does_not_wait_for_a_round(claims):
    claims.crowd(10)
    claims.endpoints("busy")
    for _ in range(3):
        claims.offer(["busy"] * 2)
        assert claims.served().count("busy") == 2
        claims.offer(CROWD)


def test_a_queue_that_fell_behind_is_the_newest_again_with_each_event(claims):
    claims.endpoints("busy")
    claims.offer(["busy"] * 20)
    claims.crowd(10)
    claims.offer(["busy"])
    assert claims.served(2)[0] == "busy"


@pytest.mark.slow
def test_a_burst_goes_out_beside_backlogs_with_no_further_event(claims):
    claims.crowd(40)
    claims.endpoints("burst")
    claims.offer(["burst"] * 25)
    assert Counter(each for _ in range(6) for each in claims.served())["burst"] == 25


def test_a_burst_that_waited_for_slots_is_among_the_newest_again(claims):
    claims.crowd(40)
    claims.endpoints("burst", earned=4)
    claims.offer(["burst"] * 8)
    first = [each for _ in range(3) for each in claims.take() if each.customer == "burst"]
    assert len(first) == 4
    releases = [Release(each.endpoint, each.delivery) for each in first]
    assert claims.served(releases=releases).count("burst") == 4


def test_a_busy_customer_with_many_endpoints_leaves_the_newest_their_share(claims):
    claims.crowd(10)
    claims.endpoints("small", *["many"] * 10)
    claims.offer(["small"])
    claims.offer(["many"] * 3)
    assert claims.served()[:2] == ["many", "small"]


def test_a_stream_of_newer_work_does_not_bury_a_burst(claims):
    claims.crowd(40)
    claims.endpoints("burst", *"vwxyz")
    claims.offer(["burst"] * 4)
    served = []
    for _ in range(3):
        claims.offer("vwxyz" * 2)
        served += claims.served()
    assert served.count("burst") == 4


def test_one_event_reaches_a_customers_ordered_endpoints_within_a_round(claims):
    claims.crowd(40)
    claims.endpoints(*["lines"] * 5, ordered=True)
    claims.offer(["lines"])
    claims.relay()
    assert claims.served()[:5] == ["lines"] * 5


def test_a_release_does_not_outrank_newer_work(claims):
    claims.endpoints("waited", earned=1)
    claims.endpoints("new")
    claims.offer(["waited"] * 2)
    [first] = claims.take()
    claims.offer(["new"])
    assert claims.served(releases=[Release(first.endpoint, first.delivery)]) == ["new", "waited"]


@pytest.mark.parametrize(("size", "slots", "left"), [(1, 2000, 5), (250_000, 2000, 5), (1, 2, 1), (1, 1, 1)])
def test_new_work_leaves_half_of_each_claim_to_the_round(claims, size, slots, left):
    claims.endpoints(*CROWD)
    claims.offer(CROWD)
    claims.services.queues.redis.delete("webhook:newest")
    claims.endpoints(*["new"] * 10)
    claims.offer(["new"], size)
    assert claims.served(slots=slots)[-left:] == CROWD[:left]


@pytest.mark.parametrize(("count", "size"), [(40, 1), (1, 300_000)], ids=["backlog", "large"])
def test_a_backlog_or_a_large_payload_gets_no_extra_job(claims, count, size):
    claims.endpoints("small", "heavy")
    claims.offer(["small"] * 5)
    claims.offer(["heavy"] * count, size)
    assert claims.served()[:6] == ["small"] * 5 + ["heavy"]


def test_a_customer_with_nothing_queued_leaves_nothing_behind(claims):
    claims.endpoints(*CROWD)
    claims.offer(CROWD)
    assert len(claims.take(12)) == 12
    assert claims.services.queues.redis.exists("webhook:newest", "webhook:customers") == 0
