"""The HTTP that clients and proxies send, and the server's processes, with an app that echoes."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.processes import Process, environment, free_port, is_listening
from tests.support.waiting import wait_for

ECHO = """
from gevent import monkey; monkey.patch_all()
import os, sys, flask
from dispatcher.serving import server

app, request = flask.Flask("echo"), flask.request
app.add_url_rule("/parts", "parts", lambda: iter(["one", "", "two"]))

@app.get("/stuck")
def stuck():
    while True:
        pass

@app.route("/<path:path>", methods=["GET", "POST"])
def echo(path):
    body, name = request.get_data(as_text=True), request.headers.get("X-Name")
    return {"path": path, "q": request.args.get("q"), "body": body, "name": name, "pid": os.getpid()}

server.STUCK_SECONDS = float(sys.argv[3])
server.run(lambda: app, server.listen("127.0.0.1", int(sys.argv[1])), int(sys.argv[2]))
"""
POST = "POST /a HTTP/1.1\r\nHost: a\r\n"
CHUNKED = f"{POST}Transfer-Encoding: chunked\r\n\r\n"
NEXT = "GET /next HTTP/1.1\r\nHost: a\r\n\r\n"


class Server(ExitStack):
    def __init__(self, folder, processes=1, stuck_seconds=600):
        super().__init__()
        self.port = free_port()
        command = [sys.executable, "-c", ECHO, self.port, processes, stuck_seconds]
        self.process = self.enter_context(Process(command, folder / "echo.log", env=environment()))
        self.process.wait_until(lambda: is_listening(self.port))

    def send(self, text):
        connection = self.enter_context(socket.create_connection(("127.0.0.1", self.port), timeout=30))
        connection.sendall(text.encode())
        return connection


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("echo")) as running:
        yield running


def response(connection, method="GET"):
    """Unbuffered, so that the next one stays on the socket."""
    found = http.client.HTTPResponse(connection, method=method)
    found.fp.close()
    found.fp = connection.makefile("rb", buffering=0)
    found.begin()
    return found


def echoed(connection):
    return json.load(response(connection))


@pytest.mark.parametrize(
    "sent",
    [
        f"{POST}Content-Length: 8\r\n\r\nζωής",
        f"{CHUNKED}4\r\nζω\r\n4\r\nής\r\n0\r\n\r\n",
        f"{CHUNKED}8;a=b\r\nζωής\r\n0\r\nChecksum: 1\r\n\r\n",
        f"{POST}Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 8\r\n\r\nζωής",
        f"\r\n{POST}content-length: 8 \r\n\r\nζωής",
        "POST http://a/a HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nζωής",
        "POST /a HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 8\r\n\r\nζωής",
    ],
    ids=["declared", "chunked", "trailers", "offer of HTTP/2", "stray spaces", "whole URL", "HTTP/1.0"],
)
def test_a_body_arrives_however_it_is_framed_and_the_connection_is_kept(server, sent):
    connection = server.send(sent)
    assert echoed(connection)["body"] == "ζωής"
    connection.sendall(NEXT.encode())
    assert echoed(connection)["path"] == "next"


def test_requests_that_are_sent_ahead_are_answered_in_order(server):
    connection = server.send("".join(f"{POST}Content-Length: 1\r\n\r\n{n}" for n in range(10)))
    assert [echoed(connection)["body"] for _ in range(10)] == list("0123456789")


def test_a_client_that_asks_first_is_told_to_send_its_body(server):
    connection = server.send(f"{POST}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(b"{}")
    assert echoed(connection)["body"] == "{}"


@pytest.mark.parametrize("url", ["/請求?q=ζωής", "/%E8%AB%8B%E6%B1%82?q=%CE%B6%CF%89%CE%AE%CF%82"])
def test_a_url_in_another_script_means_the_same_typed_or_escaped(server, url):
    found = echoed(server.send(f"GET {url} HTTP/1.1\r\nHost: a\r\n\r\n"))
    assert (found["path"], found["q"]) == ("請求", "ζωής")


def test_a_header_with_underscores_does_not_pass_for_one_with_hyphens(server):
    assert echoed(server.send(f"{POST}X-Name: a\r\nX_Name: b\r\nX-Name: c\r\n\r\n"))["name"] == "a,c"


@pytest.mark.parametrize(("version", "framing"), [("1.1", "chunked"), ("1.0", None)])
def test_a_response_of_unknown_length_arrives_whole(server, version, framing):
    found = response(server.send(f"GET /parts HTTP/{version}\r\nHost: a\r\n\r\n"))
    assert (found.getheader("Transfer-Encoding"), found.read()) == (framing, b"onetwo")


def test_head_gets_no_body(server):
    connection = server.send(f"HEAD /parts HTTP/1.1\r\nHost: a\r\n\r\n{NEXT}")
    assert response(connection, "HEAD").status == 200
    assert echoed(connection)["path"] == "next"


@pytest.mark.parametrize(
    "field",
    [
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: -1",
        "Content-Length : 1",
        "Transfer-Encoding: gzip, chunked",
        "X-Name: a\nContent-Length: 1",
    ],
)
def test_a_head_that_could_be_read_in_two_ways_is_rejected_with_what_follows_it(server, field):
    connection = server.send(f"{POST}{field}\r\n\r\n{NEXT}")
    found = response(connection)
    assert (found.status, json.load(found)["code"]) == (400, "bad_request")
    assert connection.recv(100) == b""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_process_that_dies_is_replaced_and_a_request_under_way_outlasts_a_stop(tmp_path, stop):
    with Server(tmp_path, processes=2) as server:
        os.kill(killed := echoed(server.send(NEXT))["pid"], signal.SIGKILL)
        wait_for(lambda: len(set(server.process.family()) - {killed}) == 3)
        assert "child_exited" in server.process.output
        unfinished = server.send(f"{POST}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert b" 100 " in unfinished.recv(100)
        server.process.send(stop)
        wait_for(lambda: not is_listening(server.port))
        unfinished.sendall(b"{}")
        found = response(unfinished)
        assert (json.load(found)["body"], found.will_close) == ("{}", True)
        assert server.process.popen.wait(30) == 0


def test_a_process_that_is_stuck_ends_and_says_where(tmp_path):
    with Server(tmp_path, stuck_seconds=1) as server:
        server.send("GET /stuck HTTP/1.1\r\nHost: a\r\n\r\n")
        assert server.process.popen.wait(30) == -signal.SIGVTALRM
        assert " in stuck" in server.process.output


def test_processes_that_cannot_start_are_not_replaced_for_ever():
    failing = ECHO.replace("lambda: app", "lambda: 1 / 0")
    command = [sys.executable, "-c", failing, str(free_port()), "2", "600"]
    ran = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert (ran.returncode, "ZeroDivisionError" in ran.stderr) == (1, True)
