"""Reads a response within limits, since it can be endless, compressed and in any charset."""

import http.client
import io
import re
import socket
from contextlib import suppress
from typing import Any

from urllib3 import BaseHTTPResponse

MAX_BODY_BYTES = 16 * 1024
_MAX_HEADER_CHARACTERS = 8 * 1024
# A peer that always has more to send never makes gevent switch, so no deadline could end it.
_MAX_WIRE_BYTES = 256 * 1024
_MAX_HEADER_LINES = 200
_STATUS_LINE = re.compile(r"\s*HTTP/(\S+)\s+([1-9][0-9]{2})(?!\S)(.*)")
_LENGTH = re.compile(r"[0-9]{1,18}")
# Charsets only: some of Python's other codecs are slow enough to hold up a worker.
_CHARSET = re.compile(
    r'charset="?((?:utf-?(?:8|16)|iso|windows|latin|cp|euc|gb|big5|koi8|shift)[\w-]{0,12})', re.I | re.ASCII
)


class _LimitedReader(io.RawIOBase):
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
    """Reads the head itself, so that no endpoint stalls another and any 2xx is a success.

    The standard library gives the head to its MIME parser, which one header can stall for seconds or crash.
    It also takes 103 for the final status, and urllib3 rejects a response with two different lengths.
    """

    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(_LimitedReader(connection), *arguments, **options)  # type: ignore[arg-type]

    def begin(self) -> None:
        while True:
            self._read_status_line()
            fields = self._read_fields()
            if self.status >= 200 or self.status == 101:  # Others, such as 103, precede the final one.
                break
        # A length that cannot be trusted is dropped, and the body then runs until the connection closes.
        lengths = {
            each.strip() for name, value in fields if name == "content-length" for each in value.split(",")
        }
        length = lengths.pop() if len(lengths) == 1 else ""
        self.headers = self.msg = http.client.HTTPMessage()
        for name, value in fields:
            if name != "content-length" or _LENGTH.fullmatch(length):
                self.headers.set_raw(name, value)
        found = dict(fields)
        has_no_body = self.status in (101, 204, 304)
        self.chunked = not has_no_body and found.get("transfer-encoding", "").lower().endswith("chunked")
        self.chunk_left = None
        self.length = (
            0 if has_no_body else int(length) if _LENGTH.fullmatch(length) and not self.chunked else None
        )
        is_unframed = self.length is None and not self.chunked
        is_last = self.version == 10 or self.status == 101 or "close" in found.get("connection", "").lower()
        self.will_close = is_unframed or is_last

    def _read_status_line(self) -> None:
        if not (line := self.fp.readline().decode("latin-1")):
            raise http.client.RemoteDisconnected("there was no response")
        if not (parts := _STATUS_LINE.match(line)):
            raise http.client.HTTPException("the response has no status line")
        self.version = 10 if parts[1] == "1.0" else 11
        self.status, self.reason = int(parts[2]), parts[3].strip()

    def _read_fields(self) -> list[tuple[str, str]]:
        fields: list[tuple[str, str]] = []
        for _ in range(_MAX_HEADER_LINES):
            line = self.fp.readline().decode("latin-1")
            if not line.strip():
                return fields
            name, colon, value = line.partition(":")
            if colon and not name[:1].isspace():
                fields.append((name.strip().lower(), value.strip()))
        raise http.client.HTTPException("the response has too many headers")


def kept_headers(response: BaseHTTPResponse) -> dict[str, str]:
    """Cookies are left out, since they may be credentials."""
    kept, room = {}, _MAX_HEADER_CHARACTERS
    for name, value in response.headers.itermerged():
        size = len(name) + len(value)
        if size <= room and name != "set-cookie":
            kept[_storable(name)] = _storable(value)
            room -= size
    return kept


def read_body(response: BaseHTTPResponse, body: bytearray, longest: int) -> bool:
    """Fills `body`, which keeps what arrived if this is interrupted. Returns whether it is whole."""
    # The status has decided the attempt already, so no way of being unreadable may change that.
    with suppress(Exception):
        while len(body) <= longest:
            chunk = response.read1(longest + 1 - len(body), decode_content=True)
            if not chunk:
                return True
            body += chunk
            if response.length_remaining == 0 and "content-encoding" not in response.headers:
                return len(body) <= longest
    return False


def as_text(body: bytearray, content_type: str) -> str:
    declared = _CHARSET.search(content_type)
    try:
        text = body.decode(declared[1] if declared else "utf-8", "replace")
    except LookupError:
        text = body.decode("utf-8", "replace")
    return _storable(text)


def _storable(text: str) -> str:
    """PostgreSQL refuses NUL in text, and some codecs produce lone surrogates."""
    return text.encode("utf-8", "replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")
