"""Plays the sample customers' servers, each with a fault of its own."""

import json
import random
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FAULTS = {
    "/billing/v1": (404, "This API version was retired. Use /billing/v2."),
    "/old-shop": (410, "This shop has closed."),
    "/crm": (503, "Down for maintenance."),
}
_OVERLOADED_SHARE = 0.15


class SampleServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        time.sleep(random.uniform(0.02, 0.15))
        status, error = _FAULTS.get(self.path, (200, None))
        if self.path == "/warehouse" and random.random() < _OVERLOADED_SHARE:
            status, error = 500, "Could not get a database connection."
        body = json.dumps({"error": error} if error else {"received": True}).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Silent: the delivery log is the place to look."""
