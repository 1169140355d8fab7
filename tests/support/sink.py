"""A loopback HTTP server that plays customers' endpoints and keeps what they were sent."""

import contextlib
import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import wait_for


@dataclass
class Received:
    target: str
    headers: dict
    typed_names: list
    body: bytes
    port: int
    method: str = "POST"
    # The name in the client's certificate.
    client: str | None = None
    at: float = field(default_factory=time.time)

    @property
    def event_id(self):
        return self.headers["webhook-id"]

    @property
    def header_names(self):
        return [name.lower() for name in self.typed_names]

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Writes `chunks` to the socket as they are, then closes it."""

    chunks: object


class Hook:
    """One URL. It gives `answers` in turn, and the last one from then on.

    An answer is a status, an Answer, a Raw, or a function from the request to one of those.
    """

    def __init__(self, url, answers):
        self.url = url
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        self._gate = threading.Event()
        self.answer(*answers or [200])
        self.release()

    def answer(self, *answers):
        self._answers = itertools.chain(answers, itertools.repeat(answers[-1]))

    def hold(self):
        """Requests are kept waiting until `release`."""
        self._gate.clear()
        return self

    def release(self):
        self._gate.set()

    def wait(self, count=1):
        wait_for(lambda: len(self.requests) >= count)
        return self.requests[:count]

    @property
    def event_ids(self):
        return [request.event_id for request in self.requests]

    def serve(self, request):
        with self._lock:
            self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            answer = next(self._answers)
        try:
            self._gate.wait(120)
            answer = answer(request) if callable(answer) else answer
        finally:
            with self._lock:
                self.in_flight -= 1
        return Answer(answer) if isinstance(answer, int) else answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, list(self.headers), body, self.client_address[1], self.command)
        if presented := self.server.scheme == "https" and self.connection.getpeercert():
            request.client = presented["subjectAltName"][0][1]
        answer = self.server.hooks[self.path.split("/")[1].partition("?")[0]].serve(request)
        if isinstance(answer, Raw):
            self.close_connection = True
            for chunk in answer.chunks:
                self.wfile.write(chunk)
            return
        self.send_response(answer.status)
        for name, value in {"content-length": len(answer.body), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def do_PUT(self):
        self.do_POST()

    def handle(self):
        with contextlib.suppress(OSError):  # The dispatcher hangs up on slow and endless answers.
            super().handle()

    def log_message(self, *_):
        pass


class Sink(ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.scheme = "https" if tls else "http"
        self.hooks = {}
        self._numbers = itertools.count()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def hook(self, *answers, host="127.0.0.1"):
        name = f"hook{next(self._numbers)}"
        self.hooks[name] = Hook(f"{self.scheme}://{host}:{self.server_port}/{name}", answers)
        return self.hooks[name]

    def release_all(self):
        for hook in self.hooks.values():
            hook.release()

    def __exit__(self, *_):
        self.release_all()
        self.shutdown()
        self.server_close()
