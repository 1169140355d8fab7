"""Request heads and bodies that are endless, stalled or too many, at the sender and the receiver."""

import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from io import BytesIO
from types import SimpleNamespace

import gevent.socket
import pytest

from bench.nuisances import head
from dispatcher.client import Client
from dispatcher.common.errors import Overloaded
from dispatcher.db import migrate
from dispatcher.serving import uploads
from dispatcher.serving.server import listen, until_idle
from dispatcher.serving.shutdown import DRAIN_SECONDS
from tests.support.api import Api
from tests.support.processes import free_port, is_listening
from tests.support.sink import Answer
from tests.support.stack import ADMIN_KEY, Stack
from tests.support.waiting import wait_for

# The real servers, with budgets that a test can reach.
SMALL = """
from gevent import monkey; monkey.patch_all()
import sys
from dispatcher.cli import main
from dispatcher.serving import connections, uploads
connections.MOST_IDLE, connections.MOST_UNFINISHED_HEADS = 40, 10
uploads.BUDGET_BYTES, uploads.MOST_UNFINISHED, uploads.SECONDS_A_STEP = 2 << 20, 20, float(sys.argv[1])
uploads._ROOM_KEPT, uploads.allow_bodies_of = 0.2, lambda size: None
{changes}
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads")
    with Stack(f"sqlite:///{folder}/test.db", folder, workers=0) as stack:

        @cache
        def start(kind, seconds_a_step, changes=""):
            port = free_port()
            arguments = ["web"] if kind == "sender" else ["receive", "--source", "a:github", "--child=server"]
            command = [sys.executable, "-c", SMALL.format(changes=changes), seconds_a_step, *arguments]
            process = stack.spawn(f"{port}", command, PORT=port, DISPATCHER_SOURCE_A_SECRETS="s" * 20)
            process.wait_until(lambda: is_listening(port))
            path = "/v1/events" if kind == "sender" else "/webhooks/a"
            return SimpleNamespace(
                process=process, port=port, path=path, api=Api(f"http://127.0.0.1:{port}", ADMIN_KEY)
            )

        migrate.upgrade(stack.services.database, "receiver")
        yield start


@pytest.fixture(scope="module", params=["sender", "receiver"])
def server(request, start):
    return start(request.param, 100)


@pytest.fixture
def connect():
    def connect(port, data):
        connection = opened.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
        connection.sendall(data)
        return connection

    with ExitStack() as opened:
        yield connect


def response(connection):
    """All of it, which shows that the server closed the connection."""
    return connection.makefile("rb").read().decode()


def upload_of(size):
    return uploads.Upload(BytesIO(bytes(size)).read, size, lambda: None)


def readable(connections):
    return select.select(connections, [], [], 0)[0]


@pytest.mark.parametrize(
    ("framing", "part"),
    [
        (f"Content-Length: {10**10}", b"x" * 65536),
        ("Transfer-Encoding: chunked", b"10000\r\n" + b"x" * 65536 + b"\r\n"),
    ],
    ids=["declared", "chunked"],
)
@pytest.mark.slow
def test_a_refused_body_is_not_read_to_its_end(server, connect, framing, part):
    connection, sent = connect(server.port, head(server.path + "/x/y", framing, has_key=False)), 0
    assert "Connection: close" in connection.recv(65536).decode()
    with suppress(OSError):
        while sent < 200e6:
            connection.sendall(part)
            sent += len(part)
    assert sent < 100e6


@pytest.mark.parametrize(("fields", "status"), [(7, "200"), (9, "431")])
def test_a_head_may_have_32_kb_however_many_came_before_it(server, connect, fields, status):
    start, field = b"GET /healthz HTTP/1.1\r\nHost: a\r\n", b"X: " + b"x" * 4500 + b"\r\n"
    connection = connect(server.port, b"")
    for _ in range(3):
        connection.sendall(start + field * 7 + b"\r\n")
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert (reply.status, bool(reply.read())) == (200, True)
    connection.sendall(start + field * fields + b"\r\n" * (status == "200"))
    assert connection.recv(1000).split()[1].decode() == status


def test_the_oldest_unfinished_heads_give_way_to_newer_ones(start, connect):
    server = start("sender", 100, "connections.HEAD_SECONDS = 1000")
    idle, unfinished = connect(server.port, b""), [connect(server.port, b"GET /") for _ in range(15)]
    wait_for(lambda: len(readable(unfinished)) == 5)
    server.api.get("/healthz")
    assert len(readable([idle, *unfinished])) == 5


@pytest.mark.slow
def test_a_head_that_has_begun_gets_less_time_than_an_idle_connection(start, connect):
    server = start("sender", 100, "connections.HEAD_SECONDS = 0.2")
    idle = connect(server.port, b"")
    assert response(connect(server.port, b"GET /")) == ""
    assert not readable([idle])


def test_a_body_that_was_read_keeps_its_connection(server, connect):
    request = head(server.path, "Content-Length: 2") + b"{}"
    connection = connect(server.port, request * 2 + b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert response(connection).count("HTTP/1.1 ") == 3


def test_connections_that_never_have_to_wait_alternate(start, connect):
    server, health = start("sender", 100), b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    server.api.get("/healthz")
    requests = (head(server.path, "Content-Length: 2", has_key=False) + b"{}") * 100 + health
    os.killpg(server.process.popen.pid, signal.SIGSTOP)
    both = [connect(server.port, requests) for _ in range(2)]
    os.killpg(server.process.popen.pid, signal.SIGCONT)
    one, other = (re.findall(r"X-Request-Id: (\w+)", response(each)) for each in both)  # They sort by time.
    assert len(one) == len(other) == 101
    assert max(one[25], other[25]) < min(one[75], other[75])


def test_long_computations_that_step_aside_alternate():
    program = """
from gevent import joinall, monkey, spawn; monkey.patch_all()
from dispatcher.common.pacing import yield_in_order
joinall([spawn(lambda name: [yield_in_order() or print(name, end="") for _ in "1234"], one) for one in "abc"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "abc" * 4


@pytest.mark.parametrize("kind", ["sender", pytest.param("receiver", marks=pytest.mark.slow)])
def test_a_stalled_body_is_timed_out(start, connect, kind):
    server = start(kind, 0.2)
    for path in [server.path, "/staff/sign-in"][: 1 + (kind == "sender")]:
        assert response(connect(server.port, head(path, "Content-Length: 100") + b"{")).startswith(
            "HTTP/1.1 408"
        )


def test_the_oldest_unfinished_bodies_give_way_to_newer_ones(server, connect):
    stalled = [connect(server.port, head(server.path, "Content-Length: 100")) for _ in range(25)]
    wait_for(lambda: len(readable(stalled)) == 5)
    for connection in readable(stalled):
        assert "503 " in (text := response(connection))
        assert "retry-after: " in text.lower()
    assert server.api.request("POST", server.path, {}).status_code in (401, 422)


def test_large_bodies_share_a_budget_and_leave_room_for_smaller_ones(server, connect):
    start = head(server.path, "Content-Length: 600000") + b" " * 70_000
    stalled = [connect(server.port, start) for _ in range(6)]
    wait_for(lambda: len(readable(stalled)) == 4)  # Two fit.
    assert {response(each)[:12] for each in readable(stalled)} == {"HTTP/1.1 503"}
    assert server.api.request("POST", server.path, {"data": "x" * 300_000}).status_code in (401, 422)
    assert len(readable(stalled)) == 4
    if server.path == "/v1/events":
        assert (
            'dispatcher_shed_total{reason="overloaded"} 0' not in server.api.request("GET", "/metrics").text
        )


def test_a_whole_body_keeps_its_room_until_it_has_been_answered(monkeypatch):
    monkeypatch.setattr(uploads, "_budget", uploads._Budget())
    monkeypatch.setattr(uploads, "BUDGET_BYTES", 2 << 20)
    monkeypatch.setattr(uploads, "_WAIT_FOR_ROOM", -1)

    def read():
        upload = upload_of(900_000)
        assert len(upload.readall()) == 900_000
        return upload

    first = read()
    with pytest.raises(Overloaded):
        read()
    first.release()
    read()


@pytest.mark.parametrize(("received", "is_kept"), [(12 << 20, True), (1 << 20, False)])
def test_a_large_body_that_keeps_coming_is_not_given_up_for_another(monkeypatch, received, is_kept):
    monkeypatch.setattr(uploads, "_budget", uploads._Budget())
    monkeypatch.setattr(uploads, "_WAIT_FOR_ROOM", -1)
    monkeypatch.setattr(uploads, "time", SimpleNamespace(monotonic=lambda: now))
    size, now = 25 << 20, 0
    older, newer = upload_of(size), upload_of(size)
    for _ in range(received // uploads.STEP_BYTES):
        older.read(uploads.STEP_BYTES)
    now = 4
    kept, refused = (older, newer) if is_kept else (newer, older)
    with suppress(Overloaded):
        newer.read(uploads.STEP_BYTES), newer.read(uploads.STEP_BYTES)
    assert kept.readall()
    with pytest.raises(Overloaded):
        refused.readall()


@pytest.mark.parametrize(("status", "code"), [(503, "overloaded"), (408, "request_timeout")])
def test_the_client_retries_any_call_that_was_rejected_unread(sink, status, code):
    rejection = Answer(status, json.dumps({"code": code, "detail": "No."}).encode())
    sink.hooks["v1"] = hook = sink.hook(rejection, Answer(200, b'{"secret": "new"}'))
    with Client(f"http://127.0.0.1:{sink.server_port}", "key") as client:
        assert (client.rotate_endpoint_secret("ep_1", overlap=1).secret, len(hook.requests)) == ("new", 2)


def test_an_emit_does_not_wait_for_others_until_a_flood_ends():
    ours, theirs = socket.socketpair()
    gathering = gevent.spawn(until_idle)
    with ours, theirs:
        for _ in range(500_000):
            gevent.socket.wait_write(ours.fileno())
            if gathering.dead:
                break
    assert gathering.dead


def test_a_connection_that_arrives_before_the_server_runs_is_not_delayed_by_nagle():
    with (
        listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as early,
    ):
        assert early.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.slow
def test_idle_connections_are_kept_until_there_are_too_many_or_the_server_stops(start, connect):
    server, health = start("sender", 3), b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
    server.api.get("/healthz")
    idle = connect(server.port, b"")
    # This takes 3 s to be timed out, which is longer than many servers keep an idle connection.
    assert " 408 " in response(connect(server.port, head(server.path, "Content-Length: 9")))
    assert not readable([idle])
    newer = [connect(server.port, b"") for _ in range(40)]
    assert response(idle) == ""
    newer[-1].sendall(health)
    assert newer[-1].recv(100).startswith(b"HTTP/1.1 200")
    server.process.send(signal.SIGTERM)
    newer[1].settimeout(DRAIN_SECONDS - 5)
    assert response(newer[1]) == ""
    assert "Traceback" not in server.process.output


@pytest.mark.slow
@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"], ids=["new", "used"])
def test_an_idle_connection_is_kept_for_its_whole_time_and_then_closed(start, connect, sent):
    server = start("sender", 100, "connections.KEPT_SECONDS, connections._SEND_SECONDS = 2, 0.2")
    server.api.get("/healthz")
    opened_at = time.monotonic()
    assert response(connect(server.port, sent)).count(" 200 OK") == bool(sent)
    assert time.monotonic() - opened_at >= 2
    assert "Traceback" not in server.process.output


@pytest.mark.slow
def test_idle_connections_are_closed_when_they_have_used_up_the_open_files(start, connect):
    few_files = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))"
    server = start("sender", 100, f"connections.KEPT_SECONDS, connections.MOST_IDLE = 1, 100; {few_files}")
    server.api.get("/healthz")
    assert {response(each) for each in [connect(server.port, b"") for _ in range(70)]} == {""}


def test_a_sign_in_that_declares_more_than_a_form_may_hold_is_refused_unread(start, connect):
    sent = head("/staff/sign-in", "Content-Length: 1000000", has_key=False)
    assert " 413 " in response(connect(start("sender", 100).port, sent))
