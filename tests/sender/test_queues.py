"""Who goes next: the real queues in Redis, driven step by step with no worker."""

import pytest
from msgspec import Raw

from dispatcher.common import clock
from dispatcher.contract.inputs import NewEvent
from dispatcher.db import tables
from dispatcher.engine import pausing
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events.emitting import Emitter
from dispatcher.worker import reconciler
from tests.support.queues import only_shard, rebuild, relay


class QueueHarness:
    def __init__(self, stack):
        self.api, self.services = stack.api, stack.services
        self.wipe()

    def wipe(self):
        self.services.queues.redis.flushall()
        rebuild(self.services)

    def endpoint(self, customer, **options):
        body = {"customer": customer, "url": "https://never-called.loopback.test/", **options}
        return self.api.post("/v1/endpoints", body)["id"]

    def emit(self, customer, count=1, size=1):
        """Returns the customer's deliveries so far, oldest first."""
        batch = [NewEvent(customer=customer, type="a", data=Raw(b"1" * size)) for _ in range(count)]
        Emitter(self.services).emit_batch(SYSTEM, batch)
        return [each["id"] for each in self.api.every("/v1/deliveries", customer=customer)][::-1]

    def relay(self):
        relay(self.services)

    def claim(self, most=50):
        return [claim.delivery for claim in only_shard(self.services).claim([], most, {}, 2000, 60).claims]


@pytest.fixture
def harness(start_stack):
    return QueueHarness(start_stack(workers=0))


def test_a_new_delivery_skips_the_relay_only_when_nothing_could_come_first(harness):
    harness.endpoint("plain")
    assert harness.emit("plain", 2) == harness.claim()

    for customer, options in {"limited": {"rate_limit": 0.01}, "ordered": {"ordered": True}}.items():
        harness.endpoint(customer, **options)
        first, _ = harness.emit(customer, 2)
        assert harness.claim() == []
        harness.relay()
        assert harness.claim() == [first]

    harness.endpoint("behind")
    harness.emit("behind", 2)
    harness.wipe()
    reconciler.sweep(harness.services)
    oldest_first = harness.emit("behind")
    assert harness.claim() == []
    harness.relay()
    assert [each for each in harness.claim() if each in oldest_first] == oldest_first


@pytest.mark.parametrize("restraint", ["backlog", "hold", "breaker", "pause", "change"])
def test_what_restrains_an_endpoint_sends_new_deliveries_through_the_relay(harness, restraint):
    endpoint_id, queues = harness.endpoint("a"), harness.services.queues
    shard, queue = only_shard(harness.services), f"rq:queue:webhook-{endpoint_id}"

    def set_health(**values):
        with harness.services.database.write() as connection:
            connection.execute(tables.endpoints.update().values(values))

    set_health(held_until=clock.after(-1))
    harness.emit("a")
    assert (queues.redis.llen(queue), shard.wait_for_wakeup(1)) == (1, "claim")
    harness.claim()
    if restraint == "backlog":
        harness.emit("a", 60)
        harness.relay()
        harness.claim()
    elif restraint == "hold":
        set_health(held_until=clock.after(3600))
    elif restraint == "breaker":
        set_health(failed_probes=0)
    elif restraint == "pause":
        pausing.pause(harness.services, SYSTEM)
    else:  # An emit that read the endpoint before the change may come after it.
        harness.api.patch(f"/v1/endpoints/{endpoint_id}", {"max_concurrency": 1})
        shard.take_due(10)
    queued = queues.redis.llen(queue)
    queues.redis.delete("webhook:wakeup:relay")
    harness.emit("a")
    assert (queues.redis.llen(queue), shard.wait_for_wakeup(1)) == (queued, "relay")


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_a_worker_that_fills_up_claims_fewer_jobs_and_fewest_from_backlogs(harness):
    def claimed(slots_used):
        harness.wipe()
        reconciler.sweep(harness.services)
        harness.relay()
        return len(only_shard(harness.services).claim([], 50, {"other": slots_used}, 2000, 60).claims)

    customers = [f"customer-{number}" for number in range(5)]
    for customer in customers:
        harness.endpoint(customer)
        harness.emit(customer, 4)
    assert (claimed(0), claimed(301)) == (20, 10)
    for customer in customers:
        harness.emit(customer, 60)
    assert (claimed(0), claimed(301)) == (20, 5)


@pytest.mark.parametrize(
    ("held", "size", "claimed"),
    [
        ({"a": 664}, 1, 3),
        ({"a": 667}, 1, 1),  # An endpoint with nothing in flight still gets one.
        ({"other": 700}, 1, 4),
        ({"a": 666}, 1_000_000, 1),
        ({"a": 667}, 1_000_000, 0),
        ({"other": 1590}, 1_000_000, 0),
        ({"other": 1590}, 70_000, 0),
        ({"other": 1590}, 1, 4),
        ({"other": 1700, "a": 200}, 1, 0),
        ({"other": 1900}, 1, 1),
    ],
)
@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_a_customer_leaves_more_of_a_worker_free_than_they_hold(harness, held, size, claimed):
    harness.endpoint("a")
    harness.emit("a", 5, size)
    assert len(only_shard(harness.services).claim([], 50, held, 2000, 60).claims) == claimed
