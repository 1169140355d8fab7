import threading
from datetime import UTC, datetime

import pytest
from sqlalchemy import text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from dispatcher.common import clock
from dispatcher.common.errors import Misconfigured
from dispatcher.receiver import Router, Source, is_stale
from dispatcher.receiver.claims import Claims
from dispatcher.receiver.tables import events
from tests.receiver import handlers, providers
from tests.receiver.handlers import record
from tests.receiver.providers import OTHER_SECRET, SECRET
from tests.support.waiting import wait_for


class Base(DeclarativeBase):
    pass


class Effect(Base):
    __tablename__ = "effects"
    event_id: Mapped[str] = mapped_column(primary_key=True)


def routing(handler):
    router = Router()
    router.on("*")(handler)
    return router


def test_matching_handlers_run_in_order_and_other_events_are_ignored(lite):
    router, calls = Router(), []
    router.on("invoice.*", "invoice.paid")(lambda event, session: calls.append(("first", event.id)))
    router.on("invoice.paid")(lambda event, session: calls.append(("second", event.payload["data"])))
    router.on("*", source="stripe")(lambda event, session: calls.append(("stripe", event.id)))
    lite.send("evt_1", total=5)
    lite.send("evt_2", "never.heard.of")
    lite.drain(router)
    assert calls == [("first", "evt_1"), ("second", {"total": 5})]
    assert (lite.status("evt_1"), lite.status("evt_2")) == ("processed", "ignored")
    assert lite.metric("process_seconds_count", type="invoice.paid") == lite.metric("ignored_total") == 1


def test_a_handler_sees_the_tenant_and_the_providers_headers(lite):
    seen = []
    lite.post(providers.shopify())
    lite.post(providers.standard(), "shared/acme")
    lite.drain(routing(lambda event, session: seen.append(event)))
    assert seen[0].headers["x-shopify-shop-domain"] == "acme.myshopify.com"
    assert [(event.source, event.tenant) for event in seen] == [("shopify", None), ("shared", "acme")]


@pytest.mark.parametrize("commits", [False, True])
def test_a_failed_attempt_leaves_no_writes_even_if_the_handler_committed(harness, commits):
    def fail_twice(event, session):
        session.add(Effect(event_id=f"attempt {event.attempt}"))
        session.commit() if commits else session.flush()
        if event.attempt < 3:
            raise RuntimeError("not yet")

    harness.send("evt_1")
    with harness.processing(routing(fail_twice)):
        wait_for(lambda: harness.status("evt_1") == "processed")
    assert harness.effects() == ["attempt 3"]
    assert harness.metric("retried_total") == 2


def test_a_handler_may_roll_back_and_carry_on(harness):
    def recover(event, session):
        with pytest.raises(Exception, match="nowhere"):
            session.execute(text("SELECT * FROM nowhere"))
        session.rollback()
        session.add(Effect(event_id=event.id))

    harness.send("evt_1")
    harness.drain(routing(recover))
    assert (harness.status("evt_1"), harness.effects()) == ("processed", ["evt_1"])


def test_a_handlers_rollback_spares_the_writes_of_the_handler_before_it(harness):
    router = routing(record)
    router.on("*")(lambda event, session: session.rollback())
    harness.send("evt_1")
    harness.drain(router)
    assert (harness.status("evt_1"), harness.effects()) == ("processed", ["evt_1"])


def test_a_handlers_failure_undoes_the_writes_of_the_handler_before_it(harness):
    router = routing(record)
    router.on("*")(handlers.refuse)
    harness.send("evt_1")
    harness.drain(router)
    assert (harness.status("evt_1"), harness.effects()) == ("dead", [])


def test_retries_back_off_with_jitter(lite):
    lite.rebuild(DISPATCHER_RETRY_BASE=10_000)
    for number in range(10):
        lite.send(f"evt_{number}")
    lite.drain(routing(lambda event, session: 1 / 0))
    waits = [(entry.next_attempt_at - clock.now()).total_seconds() for entry in lite.entries()]
    assert 7_900 < min(waits) < max(waits) - 100 < 12_000


@pytest.mark.parametrize("error", [ValueError("card 4242\x00 declined"), SystemExit("card 4242")])
def test_the_last_failure_makes_a_dead_letter_with_its_payload_and_error(harness, error, caplog):
    def fail(event, session):
        raise error

    harness.send("evt_1", note="kept")
    with harness.processing(routing(fail)):
        wait_for(lambda: harness.status("evt_1") == "dead")
    letter = harness.inbox.get("evt_1")
    assert (letter.attempts, letter.body) == (3, providers.event_body(note="kept"))
    assert letter.last_error.startswith(f"{type(error).__name__}: card 4242")
    assert type(error).__name__ in caplog.text
    assert "card 4242" not in caplog.text
    assert harness.metric("dead_total") == harness.metric("dead_letters", source="standard") == 1
    assert harness.metric("dead_letters_age_seconds") > 0


def test_a_permanent_failure_is_not_retried_and_holds_up_nothing(harness):
    harness.send("evt_1", "refuse")
    harness.send("evt_2")
    harness.drain(handlers.router)
    letter = harness.inbox.get("evt_1")
    assert (letter.status, letter.attempts, letter.last_error.partition(" (in ")[0]) == (
        "dead",
        1,
        "PermanentFailure: no such customer",
    )
    assert harness.effects() == ["evt_2"]


@pytest.mark.slow
def test_several_processors_share_the_work_without_doubling_it(harness):
    expected = sorted(f"evt_{number}" for number in range(60))
    with harness.processing(handlers.router, count=4):
        for event_id in expected:
            harness.send(event_id)
        wait_for(lambda: not harness.entries(status="pending"))
    assert harness.effects() == expected
    assert {entry.attempts for entry in harness.entries()} == {1}


def test_a_processor_that_lost_its_lease_commits_nothing(harness):
    def overtaken(event, session):
        with harness.database.write() as connection:
            connection.execute(events.update().values(next_attempt_at=clock.now()))
        harness.drain(handlers.router)
        session.add(Effect(event_id="from the overtaken processor"))

    harness.send("evt_1")
    harness.drain(routing(overtaken))
    assert (harness.status("evt_1"), harness.effects()) == ("processed", ["evt_1"])
    assert harness.metric("processed_total") == 1


def test_abandoned_claims_end_as_a_dead_letter(harness):
    harness.send("evt_1")
    for name in ("first", "second", "third"):
        assert Claims(harness.database, name, ["standard"], lease=0).take()
    harness.drain(handlers.router)
    assert (harness.status("evt_1"), harness.effects()) == ("dead", [])


def test_a_slow_handler_keeps_its_lease_and_does_not_hold_up_receiving(harness):
    harness.rebuild(DISPATCHER_LEASE=1)
    started, release = threading.Event(), threading.Event()

    def slow(event, session):
        started.set()
        release.wait(60)
        record(event, session)

    harness.send("evt_1")
    with harness.processing(routing(slow)):
        wait_for(started.is_set)
        first_lease = harness.inbox.get("evt_1").next_attempt_at
        wait_for(lambda: harness.inbox.get("evt_1").next_attempt_at > first_lease)
        harness.send("evt_2")
        release.set()
        wait_for(lambda: harness.effects() == ["evt_1", "evt_2"])


def test_a_processor_takes_only_its_own_sources_events(lite):
    lite.post(providers.stripe())
    lite.rebuild(Source("standard", "standard", SECRET))
    lite.drain(handlers.router)
    assert lite.status("evt_1") == "pending"


def test_pausing_stops_processing_but_not_receiving(harness):
    harness.inbox.pause()
    harness.inbox.pause()
    harness.send("evt_1")
    harness.drain(handlers.router)
    assert (harness.effects(), harness.metric("paused"), harness.metric("backlog")) == ([], 1, 1)
    harness.inbox.resume()
    harness.drain(handlers.router)
    assert (harness.effects(), harness.metric("paused"), harness.metric("backlog")) == (["evt_1"], 0, 0)


def test_older_events_of_a_resource_are_stale(harness):
    def apply_latest(event, session):
        data = event.payload["data"]
        if not is_stale(event, session, data["resource"], data["at"]):
            if data.get("fails"):
                raise RuntimeError("so its version must not count")
            record(event, session)

    harness.send("newer", resource="a", at="2026-01-01T12:00:00+02:00")
    harness.send("older", resource="a", at="2026-01-01T09:59:59.999Z")
    harness.send("unrelated", resource="b", at="1")
    harness.send("failed", resource="a", at="2030-01-01T00:00:00Z", fails=True)
    harness.send("tied", resource="a", at=datetime(2026, 1, 1, 10, tzinfo=UTC).timestamp())
    body = providers.event_body(resource="a", at=0)
    harness.post(providers.standard(body, "another tenant's", OTHER_SECRET), "shared/globex")
    harness.drain(routing(apply_latest))
    assert harness.effects() == ["another tenant's", "newer", "tied", "unrelated"]


@pytest.mark.parametrize("form", [int, str])
def test_versions_that_are_long_integers_are_compared_exactly(harness, form):
    def apply_latest(event, session):
        if not is_stale(event, session, "a", event.payload["data"]["version"]):
            record(event, session)

    for number, step in enumerate([1, 0, -1, 1, 2, 1000, 999]):
        harness.send(str(number), version=form(1_800_000_000_000_000_000 + step))
    harness.drain(routing(apply_latest))
    assert harness.effects() == ["0", "3", "4", "5"]


def test_retention_forgets_finished_events_but_keeps_dead_and_waiting_ones(harness):
    for event_id, event_type in [("done", "invoice.paid"), ("unwanted", "other"), ("dead", "refuse")]:
        harness.send(event_id, event_type)
    harness.drain(handlers.router)
    harness.inbox.pause()
    harness.send("waiting")
    harness.drain(handlers.router)
    assert len(harness.entries()) == 4
    harness.rebuild(DISPATCHER_INBOX_RETENTION_DAYS=0.000001)
    wait_for(lambda: clock.after(-0.1) > harness.inbox.get("waiting").received_at)
    harness.drain(handlers.router)
    assert [entry.event_id for entry in harness.entries()] == ["waiting", "dead"]


def test_a_handler_that_could_never_run_is_refused():
    async def asynchronous(event, session):
        pass

    for register, message in [
        (lambda: Router().on("*.paid"), "only at the end"),
        (lambda: Router().on(record), "takes event types"),
        (lambda: routing(asynchronous), "not async"),
        (lambda: routing(lambda event: None), "two arguments"),
    ]:
        with pytest.raises(Misconfigured, match=message):
            register()
