"""A loopback server that costs little, so that the sender is what gets measured.

The first part of a path chooses the reply: /instant, /slow (100 ms), /late (10 s) or /hang (slow until
told to hang). It keeps the delay of each event whose data has a `sent` time.
/token/… is a token server, and /control/… drives it.
"""

import asyncio
import json
import re
import ssl
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

_LONGEST_RUN = 3 * 3600
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 2\r\n\r\nok"
_SECONDS = {"slow": 0.1, "hang": 0.1, "late": 10}
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_SENT = re.compile(rb'"sent": *([\d.]+)')


@dataclass
class Arrivals:
    count: int = 0
    first: float = 0
    last: float = 0
    is_hanging: bool = False
    hung: int = 0
    # By the time that each was sent, so that a duplicate cannot hide a loss.
    delays: dict[float, float] = field(default_factory=dict)


seen = Arrivals()


class Endpoint(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        if (end := self.buffer.find(b"\r\n\r\n")) < 0:
            return
        length = _LENGTH.search(self.buffer, 0, end)
        if len(self.buffer) >= end + 4 + (int(length[1]) if length else 0):
            request, self.buffer = self.buffer, bytearray()
            _, kind, rest = request[: request.index(b" HTTP/")].decode().split("/")
            if kind == "control":
                self.obey(rest)
            elif kind == "token":
                self.send_json({"access_token": "from-the-benchmark", "expires_in": 3600})
            else:
                self.reply(kind, request)

    def obey(self, command: str) -> None:
        global seen
        seen = Arrivals() if command == "reset" else seen
        seen.is_hanging |= command == "hang"
        counts = {**vars(seen), "delays": len(seen.delays)}
        lists = {"delays": seen.delays.values(), "sent": seen.delays}
        self.send_json(list(lists[command]) if command in lists else counts)

    def send_json(self, value: object) -> None:
        body = json.dumps(value)
        self.transport.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())

    def reply(self, kind: str, request: bytearray) -> None:
        seen.last = time.time()
        seen.first = seen.first or seen.last
        seen.count += 1
        if sent := _SENT.search(request):
            seen.delays.setdefault(float(sent[1]), seen.last - float(sent[1]))
        if kind == "hang" and seen.is_hanging:
            seen.hung += 1
        elif kind in _SECONDS:
            asyncio.get_running_loop().call_later(_SECONDS[kind], self.transport.write, _OK)
        else:
            self.transport.write(_OK)


async def serve(port: int, tls_port: int, certificate: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    tls.load_verify_locations(Path(certificate).with_name("ca.pem"))
    tls.verify_mode = ssl.CERT_OPTIONAL
    loop = asyncio.get_running_loop()
    await loop.create_server(Endpoint, "127.0.0.1", tls_port, ssl=tls, backlog=4096)
    await loop.create_server(Endpoint, "127.0.0.1", port, backlog=4096)
    await asyncio.sleep(_LONGEST_RUN)


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
