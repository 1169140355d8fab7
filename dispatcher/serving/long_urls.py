"""Rejects a URL that is too long with the API's usual error body, where gunicorn would send HTML.

Generated clients rely on it: one response of another shape makes the type of every error a union.
"""

import socket
from contextlib import suppress
from typing import Any

import msgspec
from gunicorn.http.errors import LimitRequestLine

from dispatcher.serving import idling

_PROBLEM = msgspec.json.encode(
    {
        "type": "about:blank",
        "title": "URI Too Long",
        "status": 414,
        "code": "url_too_long",
        "detail": "The URL is longer than 4 kB.",
    }
)
_HEAD = b"HTTP/1.1 414 URI Too Long\r\nConnection: close\r\nContent-Type: application/problem+json\r\n"


class Worker(idling.Worker):
    def handle_error(self, request: Any, client: socket.socket, address: Any, error: BaseException) -> None:
        if not isinstance(error, LimitRequestLine):
            super().handle_error(request, client, address, error)
            return
        with suppress(OSError):
            client.sendall(b"%sContent-Length: %d\r\n\r\n%s" % (_HEAD, len(_PROBLEM), _PROBLEM))
