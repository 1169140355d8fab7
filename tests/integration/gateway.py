"""A loopback proxy in front of the API, which can lose, replace or hold up its answers."""

import contextlib
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.support.sink import Answer


def lose_response(forward):
    forward()


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, body))

        def forward():
            url = self.server.upstream + self.path
            real = requests.request(self.command, url, data=body, headers=dict(self.headers), timeout=60)
            return Answer(real.status_code, real.content)

        step = self.server.script.popleft() if self.server.script else lambda forward: forward()
        if answer := step(forward) if callable(step) else step:
            with contextlib.suppress(OSError):  # The caller may have been killed meanwhile.
                self.send_response(answer.status)
                for name, value in {"content-length": len(answer.body), **answer.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any  # noqa: N815

    def log_message(self, *_):
        pass


class Gateway(ThreadingHTTPServer):
    """Each request takes a step from `script`: an Answer, or a function that is given `forward`."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
