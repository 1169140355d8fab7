"""Many deliveries that come due together: what they leave to fresh work, and what they keep in Redis."""

from collections import Counter

import pytest
from msgspec import Raw

from dispatcher.common import clock
from dispatcher.contract.inputs import NewEvent
from dispatcher.db import tables
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.events.emitting import Emitter
from dispatcher.queues.endpoint_queues import Release
from dispatcher.worker import reconciler
from tests.sender.test_queues import QueueHarness
from tests.support.queues import only_shard

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["sqlite"], indirect=True)]


class Waves(QueueHarness):
    """Plays a worker whose relay runs more often than its claims, and whose endpoints respond at once."""

    def __init__(self, stack):
        super().__init__(stack)
        self.redis, self.releases = self.services.queues.redis, []

    def schedule(self, count, each=1, prefix="w", **options):
        """`each` events for tomorrow, for `count` new customers with one endpoint each."""
        first, customers = self.endpoint(f"{prefix}0", **options), [f"{prefix}{n}" for n in range(count)]
        with self.services.database.write() as connection:
            row = connection.execute(tables.endpoints.select().filter_by(id=first)).one()._asdict()
            row["held_until"] = row.pop("hold_ends_at", None)
            others = customers[1:]
            connection.execute(
                tables.customers.insert(), [{"id": c, "created_at": clock.now()} for c in others]
            )
            connection.execute(
                tables.endpoints.insert(), [row | {"id": f"ep_{c}", "customer_id": c} for c in others]
            )
        batch = [
            NewEvent(customer=customer, type="a", data=Raw(b"1"), deliver_at=clock.after(86400))
            for customer in customers * each
        ]
        for start in range(0, len(batch), 500):
            Emitter(self.services).emit_batch(SYSTEM, batch[start : start + 500])

    def come_due(self):
        columns, at = tables.deliveries.c, clock.after(-600)
        with self.services.database.write() as connection:
            later = tables.deliveries.update().where(columns.next_attempt_at > clock.now())
            connection.execute(later.values(next_attempt_at=at, deliver_at=at))
        if planned := self.redis.zrange("webhook:due", 0, -1):
            self.redis.zadd("webhook:due", dict.fromkeys(planned, at.timestamp() * 1000))

    def start(self, count=600, **options):
        self.schedule(count, **options)
        self.come_due()
        reconciler.sweep(self.services)

    def turn(self, relays=1, ends=True):
        """Returns the customers of one claim. Its jobs end before the next, unless they hang."""
        for _ in range(relays):
            self.relay()
        claims = only_shard(self.services).claim(self.releases, 50, {}, 2000, 60).claims
        self.releases = [Release(each.endpoint, each.delivery, "faster") for each in claims if ends]
        with self.services.database.write() as connection:
            ended = tables.deliveries.c.id.in_([each.delivery for each in self.releases])
            connection.execute(
                tables.deliveries.update().where(ended).values(status="succeeded", next_attempt_at=None)
            )
        return [each.customer for each in claims]

    def hold(self, key, milliseconds):
        """Keeps a key that would soon expire, however slow this machine is."""
        self.redis.set(key, self.redis.get(key) or 1, px=milliseconds)


@pytest.fixture
def waves(start_stack):
    return Waves(start_stack(workers=0))


@pytest.mark.parametrize(
    "options",
    [{}, {"ordered": True}, {"rate_limit": 5}, {"batch": {"max_events": 2, "max_wait": 0}}, None],
    ids=str,
)
def test_a_fresh_event_is_in_the_next_claim(waves, options):
    """Without options, its endpoint is the last of the wave."""
    customer = "w99" if options is None else "live"
    waves.endpoint("live", **options or {})
    waves.start()
    assert customer not in waves.turn(relays=4)
    waves.emit(customer)
    assert customer in waves.turn()


def test_a_fresh_event_whose_offer_was_lost_goes_ahead_after_one_sweep(waves, monkeypatch):
    waves.endpoint("live")
    waves.start(1200)
    monkeypatch.setattr(waves.services.queues, "offer", lambda _: None)
    waves.emit("live")
    reconciler.sweep(waves.services)
    assert "live" in waves.turn()


def test_the_sweep_leaves_a_busy_endpoint_alone_until_a_delivery_is_overdue(waves, monkeypatch):
    waves.endpoint("live")
    waves.emit("live")
    for seconds, queued in ((3600, 2), (0, 0)):
        monkeypatch.setattr("dispatcher.engine.due_work._OVERDUE_SECONDS", seconds)
        reconciler.sweep(waves.services)
        waves.emit("live")
        assert len(waves.claim()) == queued


def test_a_fresh_batch_that_has_waited_to_fill_goes_ahead(waves):
    endpoint_id = waves.endpoint("live", batch={"max_events": 10, "max_wait": 30})
    waves.start()
    waves.emit("live")
    assert "live" not in waves.turn()
    assert waves.redis.zrange("webhook:fresh", 0, -1) == [endpoint_id.encode()]


def test_a_fresh_backlog_and_a_wave_each_have_half_of_a_claim(waves):
    endpoint_id = waves.endpoint("live", max_concurrency=50)
    waves.redis.hset(f"webhook:state:{endpoint_id}", "earned", 50)
    waves.start()
    waves.emit("live", 200)
    served = Counter(customer == "live" for _ in range(6) for customer in waves.turn(relays=4))
    assert served == {True: 150, False: 150}


def test_a_wave_waits_in_sql_and_fills_every_claim(waves):
    waves.start(each=2)
    served, most_jobs = [], 0
    for _ in range(24):
        waves.hold("webhook:due_turn", 60_000)
        served += waves.turn(relays=6)
        most_jobs = max(most_jobs, len(waves.redis.keys("rq:job:*")))
    assert Counter(served) == {f"w{n}": 2 for n in range(600)}
    assert most_jobs <= 250
    waves.turn()
    kinds = Counter(key.decode().split(":")[1] for key in waves.redis.keys("*"))
    assert {kind: count for kind, count in kinds.items() if count > 2} == {"state": 600}


@pytest.mark.parametrize("options", [{"max_concurrency": 1}, {"rate_limit": 0.01}], ids=["hang", "limited"])
def test_endpoints_that_cannot_take_a_job_leave_room_for_the_rest_of_a_wave(waves, options):
    waves.start(300, each=2, **options)
    served = set()
    for _ in range(12):
        waves.hold("webhook:due_turn", 60_000)
        served.update(waves.turn(relays=2, ends=False))
    assert len(served) == 300


def test_a_full_round_still_lets_more_in_now_and_then(waves):
    waves.start()
    for _ in range(6):
        waves.hold("webhook:due_turn", 60_000)
        waves.relay()
    assert waves.redis.zcard("webhook:deferred") == 100
    waves.redis.delete("webhook:due_turn")
    waves.relay()
    assert waves.redis.zcard("webhook:deferred") == 125


def test_a_wave_pauses_while_an_ordered_endpoint_catches_up(waves):
    waves.endpoint("live", ordered=True)
    waves.start()
    waves.emit("live", 5)
    assert len(waves.turn(relays=6)) == 50
    waves.releases[0].took = 5
    assert waves.turn() == ["live"]
    waves.redis.set("webhook:catching_up", "")  # The pause is over, and the next may not start yet.
    waves.releases[0].took = 5
    assert len(waves.turn(relays=0)) == 50


@pytest.mark.parametrize(
    ("events", "took", "options"),
    [(3, 500, {}), (3, 5, {"rate_limit": 10}), (60, 5, {})],
    ids=["slow", "behind its own rate limit", "with a backlog"],
)
def test_an_ordered_endpoint_that_is_behind_by_itself_does_not_pause_a_wave(waves, events, took, options):
    waves.endpoint("live", ordered=True, **options)
    waves.start()
    waves.emit("live", events)
    waves.turn(relays=6)
    waves.releases[0].took = took
    assert len(waves.turn()) == 50


def test_a_wave_that_hangs_leaves_slots_to_live_events(waves):
    waves.endpoint("live")
    waves.start()
    held = Counter()

    def claim():
        waves.relay()
        claimed = only_shard(waves.services).claim([], 50, held, 200, 60, deferred=held.total())
        held.update(each.customer for each in claimed.claims)
        return claimed

    assert [claim() for _ in range(30)][-1].next_claim_in is None
    assert held.total() == 140
    waves.emit("live", 1)
    assert [each.customer for each in claim().claims] == ["live"]


def test_one_sweep_heals_a_wiped_redis_and_the_next_take_a_page_each(waves):
    waves.start(2500)
    waves.wipe()
    reconciler.sweep(waves.services)
    assert waves.redis.zcard("webhook:due") == 2500
    lost = waves.redis.zrange("webhook:due", 0, -1)[::100]
    waves.redis.zrem("webhook:due", *lost)
    reconciler.sweep(waves.services)
    assert waves.redis.zcard("webhook:due") < 2500
    for _ in range(2):
        reconciler.sweep(waves.services)
    assert waves.redis.zcard("webhook:due") == 2500
