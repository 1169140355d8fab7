"""`dispatcher receive`, as real processes."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from dispatcher import signing
from tests.receiver import providers
from tests.receiver.providers import OTHER_SECRET, SECRET
from tests.support.processes import is_listening
from tests.support.waiting import wait_for

HANDLERS = ("--handlers", "tests.receiver.handlers:router")


def test_without_handlers_it_prints_events_and_explains_rejections(serve):
    served = serve()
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

    endless = (b" " * 65536 for _ in range(17))
    chunked = requests.post(f"{served.url}/webhooks/ours", endless, headers=providers.JSON, timeout=30)
    assert chunked.status_code == 413
    listed = [(each["source"], each["event_id"], each["status"]) for each in served.listed()]
    assert listed == [("ours", "evt_2", "pending"), ("ours", "evt_1", "pending")]
    assert served.process.stop() == 0


def test_fifty_simultaneous_duplicates_have_one_effect_and_every_process_counts(serve, database_url):
    served = serve(*HANDLERS, "--processors", 3, DATABASE_URL=database_url)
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


def test_a_processor_killed_mid_handler_leaves_one_effect(serve, database_url, tmp_path):
    served, pid_file = serve(*HANDLERS, DATABASE_URL=database_url), tmp_path / "pid"
    served.send("evt_1", "hang", pid_file=str(pid_file))
    os.kill(int(wait_for(lambda: pid_file.exists() and pid_file.read_text())), signal.SIGKILL)
    wait_for(lambda: served.status("evt_1") == "processed")
    assert served.effects() == ["evt_1"]
    assert served.inbox.get("evt_1").attempts == 2


def test_an_event_that_keeps_killing_its_processor_becomes_a_dead_letter(serve, database_url):
    served = serve(*HANDLERS, DATABASE_URL=database_url, DISPATCHER_RETRY_ATTEMPTS=13)
    served.send("poison", "crash")
    served.send("evt_1")
    wait_for(lambda: (served.status("poison"), served.status("evt_1")) == ("dead", "processed"))
    assert "died or timed out on it 5 times" in served.inbox.get("poison").last_error
    assert served.effects() == ["evt_1"]


def test_a_handler_that_hangs_is_ended_and_tried_again(serve, tmp_path):
    served = serve(*HANDLERS, DISPATCHER_HANDLER_TIMEOUT=0.5)
    served.send("evt_1", "hang", pid_file=str(tmp_path / "pid"))
    wait_for(lambda: served.status("evt_1") == "processed")
    assert served.effects() == ["evt_1"]
    assert "webhook_handler_timed_out" in served.process.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_command(serve, number):
    served = serve(*HANDLERS)
    served.send("evt_1")
    wait_for(served.effects)
    assert served.process.stop(number) == (0 if number == signal.SIGTERM else -number)
    wait_for(lambda: not is_listening(served.port))
    wait_for(lambda: not living_members(served.process.popen.pid))


def living_members(group):
    listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True)
    rows = map(str.split, listing.stdout.splitlines())
    return [state for pgid, state in rows if int(pgid) == group and not state.startswith("Z")]
