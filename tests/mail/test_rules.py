"""Which e-mails an endpoint's ups and downs come to, over hours and days."""

from datetime import UTC, datetime, timedelta

import msgspec

from dispatcher.engine import alert_rules

START, INTERVAL, MINUTE = datetime(2026, 1, 1, tzinfo=UTC), timedelta(minutes=30), timedelta(minutes=1)


def emails(*changes):
    """Each change is a minute and a condition. Each e-mail is its minute, kind and count of outages."""
    state, due_at, sent = alert_rules.AlertState(), None, []
    for minute, condition in [*changes, (10**6, None)]:
        now = START + minute * MINUTE
        while due_at and due_at <= now:
            at = max(due_at, state.changed_at)
            alert, state, due_at = alert_rules.next_alert(state, at, INTERVAL)
            sent += [((at - START) // MINUTE, alert.kind, alert.outages)] if alert else []
        if condition:
            state = alert_rules.observe(state, condition, now, "timeout", now, INTERVAL)
            due_at = alert_rules.due_at(state, INTERVAL)
    return sent


def flapping(minutes, every):
    return [(n * every, "well" if n % 2 else "failing") for n in range(int(minutes / every))]


def test_separate_incidents_are_each_reported_at_once():
    assert emails((0, "failing"), (5, "well"), (60, "failing"), (900, "disabled")) == [
        (0, "failing", 1),
        (5, "recovered", 0),
        (60, "failing", 1),
        (900, "disabled", 0),
    ]


def test_an_outage_that_is_over_before_its_email_makes_one():
    assert emails((0, "failing"), (0.05, "well")) == [(0, "recovered", 1)]


def test_one_success_in_a_long_outage_makes_no_email():
    assert emails((0, "failing"), (100, "well"), (100.05, "failing")) == [(0, "failing", 1)]


def test_a_relapse_that_lasts_is_reported_and_so_is_its_end():
    sent = emails((0, "failing"), (5, "well"), (6, "failing"), (200, "well"))
    assert sent[2:] == [(36, "failing", 1), (200, "recovered", 0)]


def test_days_of_flapping_come_to_a_few_summaries_that_miss_no_outage():
    changes = flapping(3 * 1440, 2)
    sent = emails(*changes)
    assert [minute for minute, kind, _ in sent if kind == "flapping"] == [32, 92, 212, 452, 932, 1892, 3332]
    assert sent[-1][:2] == (changes[-1][0] + 30, "recovered")
    assert sum(outages for *_, outages in sent) == len(changes) / 2


def test_flapping_faster_than_alerts_are_grouped_is_still_reported():
    assert [(minute, kind) for minute, kind, _ in emails(*flapping(10, 0.05))] == [
        (0, "flapping"),
        (39, "recovered"),
    ]


def test_disabling_does_not_wait_for_a_summary():
    assert emails(*flapping(10, 1), (11, "disabled"))[-1][:2] == (11, "disabled")


def test_a_stored_state_keeps_what_was_sent():
    stored = {"condition": "failing", "told": "failing", "told_at": "2026-01-01T00:00:00Z", "told_to": ["ab"]}
    state = msgspec.convert(stored, alert_rules.AlertState)
    assert (state.last_sent, state.last_sent_at, state.sent_to) == ("failing", START, ("ab",))
