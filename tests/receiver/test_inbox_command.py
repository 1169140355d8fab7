import base64
import json
from functools import partial

import pytest

from dispatcher.common import clock
from dispatcher.receiver import inbox as inbox_module
from dispatcher.receiver.claims import Claims
from tests.receiver import handlers, providers


@pytest.fixture
def inbox(harness, command):
    """`dispatcher inbox` over one processed event and two dead letters."""
    harness.send("done")
    harness.send("dead_1", "refuse")
    harness.send("dead_2", "refuse")
    harness.drain(handlers.router)
    return partial(command, "inbox", DATABASE_URL=harness.database_url)


def listed(inbox, *options):
    return [json.loads(line)["event_id"] for line in inbox("list", "--json", *options).stdout.splitlines()]


def test_list_filters_and_limits(inbox):
    assert listed(inbox) == ["dead_2", "dead_1", "done"]
    assert listed(inbox, "--status", "dead", "--limit", "1") == ["dead_2"]
    assert listed(inbox, "--type", "invoice.*", "--since", "2020-01-01") == ["done"]
    assert listed(inbox, "--type", "INV%*") == listed(inbox, "--source", "a\x00\udc80") == []
    table = inbox("list", "--limit", "2")
    assert "dead_1" in table.stdout
    assert "raise --limit" in table.stderr


def test_show_gives_the_error_and_the_exact_body(inbox, harness):
    assert "PermanentFailure: no such customer" in inbox("show", "dead_1").stdout
    assert json.loads(inbox("show", "done", "--json").stdout)["body"] == providers.event_body().decode()
    body = b"\x1b[2J\xff"
    harness.post(providers.standard(body, "binary"))
    assert inbox("show", "binary", "--body").stdout_bytes == body
    assert inbox("show", "binary").stdout.endswith("\\x1b[2J\\xff\n")
    assert base64.b64decode(json.loads(inbox("show", "binary", "--json").stdout)["body_base64"]) == body


def test_replay_one_the_dead_or_all_since_a_time(inbox, harness, monkeypatch):
    monkeypatch.setattr(inbox_module, "_CHUNK", 1)
    assert inbox("replay", "--dead", "--dry-run").stdout == "Would replay 2 events.\n"
    assert listed(inbox, "--status", "pending") == []
    assert inbox("replay", "--dead").stdout == "Replayed 2 events.\n"
    assert [(entry.event_id, entry.attempts) for entry in harness.entries(status="pending")] == [
        ("dead_2", 0),
        ("dead_1", 0),
    ]
    inbox("replay", "done")
    harness.drain(handlers.router)
    assert harness.effects() == ["done", "done"]

    moment = clock.now().isoformat()
    harness.send("later")
    harness.drain(handlers.router)
    assert inbox("replay", "--since", moment).stdout == "Replayed 1 event.\n"
    assert listed(inbox, "--status", "pending") == ["later"]


def test_discard_pause_and_resume(inbox, harness):
    inbox("discard", "dead_1")
    assert listed(inbox, "--status", "dead") == ["dead_2"]
    inbox("pause")
    assert "is paused" in inbox("replay", "done").stderr
    harness.drain(handlers.router)
    assert harness.status("done") == "pending"
    inbox("resume")
    harness.drain(handlers.router)
    assert harness.status("done") == "processed"


def test_mistakes_are_named(inbox, harness, command):
    harness.post(providers.svix(event_id="dead_1"))
    harness.send("running")
    assert Claims(harness.database, "busy", ["standard"], lease=60).take()
    for result, message in [
        (inbox("show", "nothing"), "has no event 'nothing'"),
        (inbox("show", ""), "has no event"),
        (inbox("show", "dead_1"), "Several events have that id"),
        (inbox("replay"), "Give an ID alone"),
        (inbox("replay", "running"), "A handler is running"),
        (inbox("replay", "--since", "yesterday"), "--since: must be a time such as"),
        (inbox("discard", "done"), "this event is processed"),
        (inbox("list", "--status", "failed"), "must be one of pending"),
        (command("inbox", "list"), "There is no inbox at"),
    ]:
        assert result.exit_code != 0
        assert message in result.stderr
    assert "pending" in inbox("show", "dead_1", "--source", "svix").stdout
