"""The retry schedule and the breaker, as pure functions."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.common.settings import Settings
from dispatcher.destinations.http import statuses
from dispatcher.destinations.http.statuses import retry_after
from dispatcher.destinations.outcomes import Outcome
from dispatcher.engine.health import Health, Observation, failing_for, observe
from dispatcher.engine.retry_policy import decide, hold_for

NOW = datetime(2026, 1, 1, tzinfo=UTC)
DEFAULTS = Settings()


def answered(status, headers=None):
    return statuses.outcome_of(status, headers or {}, False, NOW) if status else Outcome("retry")


def test_the_default_schedule_is_13_attempts_in_about_68_hours():
    waits = [5, 20, 80, 320, 1280, 5120, 20480, *[43200] * 5]
    assert round(sum(waits) / 3600) == 68
    for tries, wait in enumerate(waits, start=1):
        decisions = [decide(answered(500), tries, DEFAULTS) for _ in range(300)]
        ratios = [decision.retry_in / wait for decision in decisions]
        assert {decision.result for decision in decisions} == {"retry"}
        assert 0.8 <= min(ratios) < 0.9
        assert 1.1 < max(ratios) <= 1.2
    assert decide(answered(500), 13, DEFAULTS).result == "failed"


def test_a_very_long_schedule_stays_at_the_cap():
    assert decide(answered(None), 9000, Settings(retry_attempts=10_000)).retry_in <= 43200 * 1.2


@pytest.mark.parametrize(
    ("status", "header", "hold"),
    [
        (429, "120", 120),
        (503, " 1.5 ", 1.5),
        (503, "Thu, 01 Jan 2026 00:01:00 GMT", 60),
        (503, "Thu Jan  1 00:01:00 2026", 60),
        (429, "9" * 400, 43200),
        (429, "Wed, 01 Jan 2020 00:00:00 GMT", 0),
        (429, "-5", 0),
        (429, "nan", 0),
        (500, "120", 0),
    ],
)
def test_retry_after(status, header, hold):
    assert hold_for(answered(status, {"retry-after": header}), DEFAULTS) == hold


@given(st.text() | st.from_regex(r"\d{1,3} Jan \d{1,20} \d\d:\d\d:\d\d [+-]\d{4}", fullmatch=True))
def test_no_retry_after_header_raises(header):
    assert retry_after(header, NOW) >= 0


def after(*replies, health=None, was_probe=False):
    health = health or Health()
    for delivery_id, status, *headers in replies:
        health = observe(
            health, Observation(delivery_id, answered(status, *headers), was_probe), DEFAULTS, NOW
        )
    return health


def test_only_retryable_failures_of_several_deliveries_open_the_breaker():
    assert after(*[("one", 500)] * 50).failed_probes is None
    assert after(*[(str(n), 400) for n in range(50)]).failed_probes is None
    assert after(*[(str(n), 500 if n % 5 else 200) for n in range(50)]).failed_probes is None
    assert after(*[(str(n), 500) for n in range(50)]).failed_probes == 0


def test_probes_slow_down_to_a_minute_and_a_success_closes_the_breaker():
    opened = after(*[(str(n), None) for n in range(5)])
    probed = after(*[("probe", None)] * 20, health=opened, was_probe=True)
    assert opened.held_until - NOW <= timedelta(seconds=1.2)
    assert timedelta(seconds=48) <= probed.held_until - NOW <= timedelta(seconds=72)
    assert after(("probe", 200), health=probed) == Health(last_failed_at=NOW)


def test_a_success_in_flight_does_not_end_a_requested_wait():
    health = after(("a", 429, {"retry-after": "30"}), ("b", 200))
    assert (health.held_until, health.failing_since) == (NOW + timedelta(seconds=30), None)


@pytest.mark.parametrize(("days_between", "days_failing"), [(4, 4), (6, 0)])
def test_a_long_silence_between_two_failures_does_not_count_as_failing(days_between, days_failing):
    later = NOW + timedelta(days=days_between)
    seen = Observation("b", answered(503), False)
    assert failing_for(observe(after(("a", 400)), seen, DEFAULTS, later), later) == days_failing * 86400
