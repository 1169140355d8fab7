"""Reads what an endpoint answers, within limits: a response can be endless, compressed and in any charset."""

import http.client
import io
import socket
from email.message import Message
from typing import Any

from urllib3 import BaseHTTPResponse

MAX_BODY_BYTES = 16 * 1024
_MAX_HEADER_CHARACTERS = 8 * 1024
# A peer that always has more to send never makes gevent switch, so no deadline could end it.
_MAX_WIRE_BYTES = 256 * 1024


class _MeteredSocket(io.RawIOBase):
    def __init__(self, connection: socket.socket) -> None:
        self._source = connection.makefile("rb", buffering=0)
        self._left = _MAX_WIRE_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._left <= 0:
            raise http.client.HTTPException("the response is too long")
        count = self._source.readinto(buffer) or 0
        self._left -= count
        return count

    def close(self) -> None:
        self._source.close()
        super().close()

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)


class BoundedResponse(http.client.HTTPResponse):
    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(_MeteredSocket(connection), *arguments, **options)  # type: ignore[arg-type]

    def _read_status(self) -> tuple[str, int, str]:
        """Skips every interim response. The standard library would take 103 for the answer."""
        while True:
            version, status, reason = super()._read_status()  # type: ignore[misc]
            if not 100 <= status < 200 or status == 101:
                return version, status, reason
            http.client.parse_headers(self.fp)


def kept_headers(response: BaseHTTPResponse) -> dict[str, str]:
    """Lower-case names. Cookies are left out, since they may be credentials."""
    kept, room = {}, _MAX_HEADER_CHARACTERS
    for name, value in response.headers.itermerged():
        name, size = name.lower(), len(name) + len(value)
        if size <= room and name != "set-cookie":
            kept[name] = _storable(value)
            room -= size
    return kept


def read_body(response: BaseHTTPResponse, body: bytearray) -> bool:
    """Fills `body`, which keeps what arrived if this is interrupted. Returns whether it is whole."""
    while len(body) <= MAX_BODY_BYTES:
        chunk = response.read1(MAX_BODY_BYTES + 1 - len(body), decode_content=True)
        if not chunk:
            return True
        body += chunk
    return False


def as_text(body: bytearray, content_type: str) -> str:
    if not body:
        return ""
    header = Message()
    header["content-type"] = content_type
    try:
        text = body[:MAX_BODY_BYTES].decode(header.get_content_charset("utf-8"), "replace")
    except (LookupError, ValueError):
        text = body[:MAX_BODY_BYTES].decode("utf-8", "replace")
    return _storable(text)


def _storable(text: str) -> str:
    """PostgreSQL refuses NUL in text, and some codecs produce lone surrogates."""
    return text.encode("utf-8", "replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")
