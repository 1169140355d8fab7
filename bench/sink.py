"""A loopback server that costs little, so that the sender is what gets measured.

The first part of a path chooses the answer: /instant, /slow (100 ms), /late (10 s), /close (a new
connection each time), /hang (slow until told to hang) or /timed (keeps each event's delay).
/token/issued is a token server, and /token/never one that hangs. /bucket and / stand in for S3 and SQS.
/control/… drives it.
"""

import asyncio
import hashlib
import json
import re
import resource
import ssl
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

LONGEST_RUN = 3 * 3600
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 2\r\n\r\nok"
_CLOSING = _OK.replace(b"\r\n\r\n", b"\r\nconnection: close\r\n\r\n")
_TOKEN = (
    b"HTTP/1.1 200 OK\r\ncontent-length: 60\r\n\r\n"
    + b'{"access_token": "from-the-benchmark", "expires_in": 3600}'.ljust(60)
)
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_SENT = re.compile(rb'"sent": *([\d.]+)')


@dataclass
class BufferedCounter:
    count: int = 0
    first: float = 0
    last: float = 0
    hanging: bool = False
    hung: int = 0
    delays: list[float] = field(default_factory=list)


tally = BufferedCounter()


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
            self.answer(request[: request.index(b" HTTP/")].decode().split("/")[1:], request)

    def answer(self, path: list[str], request: bytearray) -> None:
        global tally
        kind = path[0]
        if kind == "control":
            tally = BufferedCounter() if path[1] == "reset" else tally
            tally.hanging |= path[1] == "hang"
            body = json.dumps(
                asdict(tally) if path[1] == "all" else {**vars(tally), "delays": len(tally.delays)}
            )
            self.transport.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            return
        if kind in ("bucket", ""):
            sent = json.loads(request.partition(b"\r\n\r\n")[2]).get("MessageBody", "")
            digest = hashlib.md5(sent.encode()).hexdigest().encode()
            self.transport.write(b"HTTP/1.1 200 OK\r\netag: 1\r\ncontent-length: 32\r\n\r\n" + digest)
            return
        if kind == "token":
            self.transport.write(_TOKEN if path[1] == "issued" else b"")
            return
        tally.last = time.time()
        tally.first = tally.first or tally.last
        tally.count += 1
        if kind == "timed" and (sent := _SENT.search(request)):
            tally.delays.append(tally.last - float(sent[1]))
        if kind == "hang" and tally.hanging:
            tally.hung += 1
        elif kind in ("slow", "hang"):
            asyncio.get_running_loop().call_later(0.1, self.transport.write, _OK)
        elif kind == "late":
            asyncio.get_running_loop().call_later(10, self.transport.write, _OK)
        elif kind == "close":
            self.transport.write(_CLOSING)
            self.transport.close()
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
    await asyncio.sleep(LONGEST_RUN)


if __name__ == "__main__":
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_240) if hard > 0 else 10_240, hard))
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
