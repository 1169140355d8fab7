"""`dispatcher receive`, as real processes."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
import requests
from standardwebhooks import Webhook

from dispatcher import testing
from dispatcher.contract import signing
from tests.receiver import providers
from tests.receiver.providers import OTHER_SECRET, SECRET
from tests.support.processes import is_listening
from tests.support.waiting import wait_for

HANDLERS = ("--handlers", "tests.receiver.handlers:router")


@pytest.mark.slow
def test_without_handlers_it_prints_events_and_explains_rejections(serve, command):
    served = serve(DISPATCHER_TRUSTED_PROXIES=1)
    served.post(providers.standard())
    served.post(providers.standard())
    served.post(providers.standard(providers.event_body("\x1b[2J"), "evt_2"))
    served.post(providers.standard(age=900))
    served.post(providers.standard(secret=signing.encode_key("whsec_", SECRET.encode())))
    served.post(providers.standard(secret=OTHER_SECRET))
    printed = [
        line.partition(" ours ")[2] for line in served.process.output.splitlines() if line[0].isdigit()
    ]
    assert printed[:3] == [
        "received invoice.paid evt_1",
        "duplicate invoice.paid evt_1",
        r"received \x1b[2J evt_2",
    ]
    for line, reason in zip(printed[3:], ["clock skew", "wrong form", "No signature matches"], strict=True):
        assert line.startswith("rejected")
        assert reason in line
    assert "café" not in served.process.output

    endless = (b" " * 65536 for _ in range(25))
    chunked = requests.post(f"{served.url}/webhooks/ours", endless, headers=providers.JSON, timeout=30)
    assert chunked.status_code == 413
    for chunks in (b"zz\r\n", b"1\r\nmore than one\r\n0\r\n\r\n", b"0\r\nno trailer\r\n\r\n"):
        with closing(HTTPConnection("127.0.0.1", served.port, timeout=30)) as connection:
            connection.request(
                "POST", "/webhooks/ours", chunks, providers.JSON | {"Transfer-Encoding": "chunked"}
            )
            assert connection.getresponse().status == 400
    lines = command("inbox", "list", "--json", DISPATCHER_DATA_DIR=served.env["DISPATCHER_DATA_DIR"]).output
    listed = [
        (each["source"], each["event_id"], each["status"]) for each in map(json.loads, lines.splitlines())
    ]
    assert listed == [("ours", "evt_2", "pending"), ("ours", "evt_1", "pending")]

    batch = testing.signed_batch(SECRET, [{"type": "a.b", "data": 1, "id": each} for each in ("one", "two")])
    served.post(batch)
    assert "ours received a.b one" in served.process.output
    assert "ours received a.b two" in served.process.output

    guess = {"Authorization": "Bearer guess", "X-Forwarded-For": "127.0.0.2"}
    guesses = [requests.get(f"{served.url}/inbox/", headers=guess, timeout=30) for _ in range(11)]
    assert [each.status_code for each in guesses] == [401] * 10 + [429]
    assert served.get("/inbox/").status_code == 200
    assert served.process.stop() == 0
    assert not is_listening(served.port)


@pytest.mark.slow
def test_fifty_simultaneous_duplicates_have_one_effect_and_every_process_counts(serve, database_url):
    served = serve(*HANDLERS, "--processors", 2, DATABASE_URL=database_url, WEB_CONCURRENCY=2)
    sent, barrier = providers.standard(), threading.Barrier(50)

    def post(_):
        barrier.wait()
        return served.post(sent).json()["status"]

    with ThreadPoolExecutor(50) as pool:
        assert sorted(pool.map(post, range(50))) == ["accepted"] + ["duplicate"] * 49
    counters = ("received_total", "verified_total", "duplicate_total", "enqueued_total", "processed_total")
    wait_for(lambda: [served.metric(name) for name in counters] == [50, 50, 49, 1, 1])
    assert served.effects() == ["evt_1"]
    assert served.get("/metrics", key="wrong").status_code == 401


@pytest.mark.slow
def test_a_processor_killed_mid_handler_leaves_one_effect(serve, database_url, tmp_path):
    served, pid_file = serve(*HANDLERS, DATABASE_URL=database_url), tmp_path / "pid"
    served.send("evt_1", "hang", pid_file=str(pid_file))
    os.kill(int(wait_for(lambda: pid_file.exists() and pid_file.read_text())), signal.SIGKILL)
    wait_for(lambda: served.status("evt_1") == "processed")
    assert served.effects() == ["evt_1"]
    event = served.inbox.get("evt_1")
    assert (event.attempts, [each["outcome"] for each in event.history]) == (2, ["crashed", "processed"])


@pytest.mark.slow
def test_an_event_that_keeps_killing_its_processor_becomes_a_dead_letter(serve, database_url):
    served = serve(
        *HANDLERS, DATABASE_URL=database_url, DISPATCHER_RETRY_ATTEMPTS=13, DISPATCHER_HANDLER_TIMEOUT=1
    )
    served.send("poison", "crash")
    served.send("evt_1")
    wait_for(lambda: (served.status("poison"), served.status("evt_1")) == ("dead", "processed"))
    poison = served.inbox.get("poison")
    assert [each["outcome"] for each in poison.history] == ["timed out", "crashed", "crashed", "failed"]
    assert "after 1 timeout and 2 crashes" in poison.last_error
    page = served.get(f"/inbox/events/{poison.inbox_id}").text
    assert "still running after 1 second (in hang_then_crash" in page
    assert served.effects() == ["evt_1"]
    assert "webhook_handler_timed_out" in served.process.output


@pytest.mark.slow
def test_a_processor_that_is_told_to_stop_finishes_its_event_first(serve):
    served = serve(*HANDLERS)
    served.send("evt_1", "stop")
    wait_for(lambda: '"child":"processor","code":0' in served.process.output)
    assert (served.effects(), served.inbox.get("evt_1").attempts) == (["evt_1"], 1)


@pytest.mark.slow
def test_a_killed_command_takes_a_stuck_processor_with_it(serve, tmp_path):
    served, pid_file = serve(*HANDLERS), tmp_path / "pid"
    served.send("evt_1", "hang", pid_file=str(pid_file))
    wait_for(pid_file.exists)
    served.process.kill()
    wait_for(lambda: not is_listening(served.port))
    served.execute("DELETE FROM effects")  # The stuck handler held SQLite's only write lock.
    assert served.status("evt_1") == "pending"


@pytest.mark.slow
def test_forwarding_signs_each_event_and_retries_or_gives_up_by_the_response(serve, sink):
    hook = sink.hook(503, 200, 422)
    served = serve(
        *("--source", "git-hub:github", "--forward", f"{hook.url}?token=hush"),
        DISPATCHER_SOURCE_GIT_HUB_SECRETS=f'["the secret before this one", "{SECRET}"]',
        DISPATCHER_FORWARD_SECRETS=OTHER_SECRET,
    )
    sent = providers.github()
    assert served.post(sent, "git-hub").status_code == 200
    for request in hook.wait(2):
        assert Webhook(OTHER_SECRET).verify(request.body, request.headers)["number"] == 7
        assert (request.body, request.event_id) == (sent.body, served.inbox.get("guid-1").inbox_id)
        assert request.headers["webhook-event-type"] == "issues.opened"
    served.send("evt_2", "naïve\u2603")
    wait_for(lambda: served.status("evt_2") == "dead")
    assert (
        served.inbox.get("evt_2").last_error.partition(" (in ")[0]
        == "PermanentFailure: The destination answered 422."
    )
    assert (served.status("guid-1"), len(hook.requests)) == ("processed", 3)
    assert "hush" not in served.process.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--source ours", "--source: must be NAME:SCHEME"),
        ("--source ours:paypal", "'paypal' is not a scheme"),
        ("--source other:stripe", "DISPATCHER_SOURCE_OTHER_SECRETS: is empty"),
        ("--source bad:standard", "DISPATCHER_SOURCE_BAD_SECRETS: secret 1 is in the wrong form"),
        ("--source bad:github", "DISPATCHER_SOURCE_BAD_MAX_BYTES: must be a whole number"),
        ("--source ours:github --source ours:slack", "Two sources are named 'ours'"),
        ("--source ours:json:loads", "must be an instance of a Scheme"),
        ("--source ours:github --handlers json", "must name a module and an object"),
        ("--source ours:github --handlers nowhere.py:router", "No module named 'nowhere'"),
        ("--source ours:github --handlers json:router", "json has no 'router'"),
        ("--source ours:github --handlers json:loads", "is a function, not a Router"),
        ("--source ours:github --forward 127.0.0.1:9", "--forward: must be a URL"),
        ("--source ours:github --forward http://127.0.0.1:9", "DISPATCHER_FORWARD_SECRETS: must hold"),
    ],
)
def test_a_mistake_stops_the_start_with_one_line(command, arguments, message):
    settings = {"OURS_SECRETS": SECRET, "BAD_SECRETS": "hush hush!", "BAD_MAX_BYTES": "1MB"}
    env = {f"DISPATCHER_SOURCE_{name}": value for name, value in settings.items()}
    result = command("receive", *arguments.split(), **env)
    assert result.exit_code == 1
    [line] = result.output.splitlines()
    assert message in line
    assert "hush" not in line
