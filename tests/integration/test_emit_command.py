import json
import os
import pty
import subprocess

import pytest

from dispatcher.contract import event_files
from tests.integration import ONE_DATABASE
from tests.support.processes import DISPATCHER

pytestmark = ONE_DATABASE
LINES = [
    json.dumps({"customer": "acme", "type": "t", "data": data}, ensure_ascii=False) for data in ("é\u2028", 2)
]


def read(tmp_path, content):
    (tmp_path / "events").write_bytes(content)
    with (tmp_path / "events").open("rb") as file:
        return list(event_files.read(file))


def as_lines(*events):
    return "".join(f"{event if isinstance(event, str) else json.dumps(event)}\n" for event in events)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(backend, tmp_path, encoding, newline):
    content = newline.join(["", LINES[0] + " ", " \t", LINES[1]]).encode(encoding)
    found = [(line.number, json.loads(bytes(line.event.data))) for line in read(tmp_path, content)]
    assert found == [(2, "é\u2028"), (4, 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n" + LINES[0].encode("cp1252", "replace"), "line 2: It is not UTF-8"),
        (b'[{"customer": "acme"}]', "one whole event on each line"),
        (b"{\n", "one whole event on each line"),
        (b'{"customer": "acme", "data": 1}', "line 1: type: is required."),
        (b"x" * (5 << 20), "line 1: It is longer than an event may be"),
        (LINES[1].encode("utf-16")[:-1], "Save it as UTF-8"),
    ],
    ids=range(6),
)
def test_an_error_is_explained(backend, tmp_path, content, message):
    [problem] = read(tmp_path, content)
    assert message in str(problem)


def test_a_file_with_a_bad_line_emits_nothing(stack, customer):
    ran = stack.cli(
        "emit", "--file", "-", input=as_lines(customer.event(), "", "oops", customer.event("a b"))
    )
    assert ran.returncode == 1
    assert [line.partition(":")[0] for line in ran.stderr.splitlines()] == ["line 3", "line 4", "Error"]
    assert stack.api.every("/v1/events", customer=customer.id) == []


def test_running_a_file_again_duplicates_nothing_that_has_a_key(stack, customer, tmp_path):
    keyed = [customer.event(data=n, idempotency_key=f"k{n}") for n in range(600)]
    path = tmp_path / "events.jsonl"
    path.write_text(as_lines(*keyed, customer.event()))
    assert stack.cli("emit", "--file", path).stdout == "601 new, 0 repeated, 0 refused.\n"

    keyed[550]["data"] = "changed"
    path.write_text(as_lines(*keyed, customer.event()))
    again = stack.cli("emit", "--file", path)
    assert (again.returncode, again.stdout) == (1, "1 new, 599 repeated, 1 refused.\n")
    assert again.stderr.startswith("line 551: idempotency_key: was already used")
    keys = [event["idempotency_key"] for event in stack.api.every("/v1/events", customer=customer.id)]
    assert keys[::-1] == [*(f"k{n}" for n in range(600)), None, None]


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(stack, customer):
    screen, terminal = pty.openpty()
    command, lines = [*DISPATCHER, "emit", "--file", "-"], as_lines(customer.event(), customer.event())
    subprocess.run(
        command, env=stack.env | {"TERM": "xterm"}, input=lines.encode(), stderr=terminal, check=True
    )
    assert b"2/2" in os.read(screen, 65536)
    os.close(terminal)
    os.close(screen)


def test_one_event_from_arguments(stack, customer):
    event = json.loads(stack.cli("emit", customer.id, "invoice.paid", '{"n": 1}').stdout)
    assert stack.api.get(f"/v1/events/{event['id']}")["data"] == {"n": 1}
    assert "--file" in stack.cli("emit", "events.jsonl").stderr
