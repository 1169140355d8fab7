"""Which letters an endpoint's ups and downs come to, over hours and days."""

from datetime import UTC, datetime, timedelta

from dispatcher.engine import alert_rules

START, INTERVAL, MINUTE = datetime(2026, 1, 1, tzinfo=UTC), timedelta(minutes=30), timedelta(minutes=1)


def letters(*changes):
    """Each change is a minute and a condition. Each letter is its minute, kind and count of outages."""
    story, due_at, told = alert_rules.AlertState(), None, []
    for minute, condition in [*changes, (10**6, None)]:
        now = START + minute * MINUTE
        while due_at and due_at <= now:
            at = max(due_at, story.changed_at)
            news, story, due_at = alert_rules.tell(story, at, INTERVAL)
            told += [((at - START) // MINUTE, news.kind, news.outages)] if news else []
        if condition:
            story = alert_rules.observe(story, condition, now, "timeout", now, INTERVAL)
            due_at = alert_rules.due_at(story, INTERVAL)
    return told


def flapping(minutes, every):
    return [(n * every, "well" if n % 2 else "failing") for n in range(int(minutes / every))]


def test_separate_incidents_are_each_told_at_once():
    assert letters((0, "failing"), (5, "well"), (60, "failing"), (900, "disabled")) == [
        (0, "failing", 1),
        (5, "recovered", 0),
        (60, "failing", 1),
        (900, "disabled", 0),
    ]


def test_an_outage_that_is_over_before_its_letter_makes_one():
    assert letters((0, "failing"), (0.05, "well")) == [(0, "recovered", 1)]


def test_one_success_in_a_long_outage_makes_no_letter():
    assert letters((0, "failing"), (100, "well"), (100.05, "failing")) == [(0, "failing", 1)]


def test_a_relapse_that_lasts_is_told_and_so_is_its_end():
    told = letters((0, "failing"), (5, "well"), (6, "failing"), (200, "well"))
    assert told[2:] == [(36, "failing", 1), (200, "recovered", 0)]


def test_days_of_flapping_come_to_a_few_summaries_that_miss_no_outage():
    changes = flapping(3 * 1440, 2)
    told = letters(*changes)
    assert [minute for minute, kind, _ in told if kind == "flapping"] == [32, 92, 212, 452, 932, 1892, 3332]
    assert told[-1][:2] == (changes[-1][0] + 30, "recovered")
    assert sum(outages for *_, outages in told) == len(changes) / 2


def test_flapping_faster_than_news_waits_for_company_is_still_told():
    assert [(minute, kind) for minute, kind, _ in letters(*flapping(10, 0.05))] == [
        (0, "flapping"),
        (39, "recovered"),
    ]


def test_disabling_does_not_wait_for_a_summary():
    assert letters(*flapping(10, 1), (11, "disabled"))[-1][:2] == (11, "disabled")
