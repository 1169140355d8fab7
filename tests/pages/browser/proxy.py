"""A loopback reverse proxy as production has one: it ends TLS and strips a path prefix."""

import contextlib
import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

PREFIX = "/webhooks"


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {**self.headers, "X-Forwarded-Proto": "https", "X-Forwarded-For": self.client_address[0]}
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        ) as upstream:
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, headers)
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, "close" if name.lower() == "connection" else value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_POST = forward  # noqa: N815

    def handle(self):
        with contextlib.suppress(OSError):  # A browser opens connections that it never uses.
            super().handle()

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    upstream_port = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("127.0.0.1", "localhost").configure_cert(tls)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
