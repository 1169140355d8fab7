"""Plays the sample customers' servers, each of which fails in its own way."""

import base64
import json
import random
import socket
import ssl
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from dispatcher.cli.demo import certificates, samples
from dispatcher.common import tokens

_ERRORS = {
    "/billing/v1": (404, "This API version was retired. Use /billing/v2."),
    "/old-shop": (410, "This shop has closed."),
    "/crm": (503, "Down for maintenance."),
}
_OVERLOADED_SHARE = 0.15
_TOKEN = tokens.new("sample")
_CLIENT = base64.b64encode(":".join(samples.OAUTH2_CLIENT).encode()).decode()
# The Authorization header that a path requires, and its error without it.
_PROTECTED = {
    "/oauth/token": (f"Basic {_CLIENT}", "invalid_client"),
    "/gateway": (f"Bearer {_TOKEN}", "A valid token is required."),
}


class SampleServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, folder: Path) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.tls = ssl.create_default_context(
            ssl.Purpose.CLIENT_AUTH, cafile=certificates.kept_in(folder, "client")
        )
        self.tls.load_cert_chain(certificates.kept_in(folder, "server"))
        self.tls.verify_mode = ssl.CERT_REQUIRED
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def finish_request(self, request: Any, client_address: Any) -> None:
        """One port serves both: a TLS handshake's first byte is no letter."""
        with suppress(OSError):
            is_tls = not request.recv(1, socket.MSG_PEEK).isalpha()
            with self.tls.wrap_socket(request, server_side=True) if is_tls else request as connection:
                super().finish_request(connection, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        time.sleep(random.uniform(0.02, 0.15))
        status, error = _ERRORS.get(self.path, (200, None))
        if self.path == "/warehouse" and random.random() < _OVERLOADED_SHARE:
            status, error = 500, "Could not get a database connection."
        success: dict[str, Any] = {"received": True}
        if self.path == "/oauth/token":
            success = {"access_token": _TOKEN, "token_type": "Bearer", "expires_in": 300}
        required, error_without = _PROTECTED.get(self.path, (None, None))
        if required and self.headers.get("authorization") != required:
            status, error = 401, error_without
        body = json.dumps({"error": error} if error else success).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Silent: the delivery log is the place to look."""
