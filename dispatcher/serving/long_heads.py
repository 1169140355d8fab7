"""Rejects a URL or headers that are too long with the API's usual error body, where gunicorn would send HTML.

Generated clients rely on it: one response of another shape makes the type of every error a union.
"""

import socket
from contextlib import suppress
from typing import Any

import msgspec
from gunicorn.http.errors import LimitRequestHeaders, LimitRequestLine

from dispatcher.serving import idling

_PROBLEMS = {
    LimitRequestLine: (414, "URI Too Long", "url_too_long", "The URL is longer than 4 kB."),
    LimitRequestHeaders: (
        431,
        "Request Header Fields Too Large",
        "headers_too_large",
        "A request may have 100 headers, of up to 8 kB each and 32 kB in all.",
    ),
}


class Worker(idling.Worker):
    def handle_error(self, request: Any, client: socket.socket, address: Any, error: BaseException) -> None:
        if type(error) not in _PROBLEMS:
            super().handle_error(request, client, address, error)
            return
        status, title, code, detail = _PROBLEMS[type(error)]
        body = msgspec.json.encode(
            {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail}
        )
        fields = f"Connection: close\r\nContent-Type: application/problem+json\r\nContent-Length: {len(body)}"
        with suppress(OSError):
            client.sendall(f"HTTP/1.1 {status} {title}\r\n{fields}\r\n\r\n".encode() + body)
