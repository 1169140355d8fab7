"""A small HTTP client for load, on kept-alive loopback connections."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

# A request that has waited this long for a connection is dropped, so an overload leaves little to drain.
_LONGEST_WAIT = 2
# So that a server which never responds is reported, and does not hang the benchmark. A long poll takes 30 s.
_LONGEST_RESPONSE = 40
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Load(NamedTuple):
    rate: float
    durations: list[float]


class Sent(NamedTuple):
    # From when it was due.
    seconds: float
    is_accepted: bool


class Reply(NamedTuple):
    # The request's place among those given.
    number: int
    # 0 if the connection ended first.
    status: int
    seconds: float
    size: int


class Rejected(RuntimeError):
    pass


def post(path: str, body: bytes, headers: Mapping[str, str]) -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(body), **headers}
    return _head(f"POST {path}", fields) + body


def get(path: str, headers: Mapping[str, str]) -> bytes:
    return _head(f"GET {path}", {"Host": "127.0.0.1", **headers})


def _head(start: str, fields: Mapping[str, object]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{start} HTTP/1.1\r\n{lines}\r\n".encode()


def flat_out(port: int, requests: Iterable[bytes], clients: int = 32) -> Load:
    """Each client sends its next request as soon as it has the last one's response."""
    remaining = iter(requests)
    durations: list[float] = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in remaining:
            sent_at = time.monotonic()
            await _exchange(reader, writer, request)
            durations.append(time.monotonic() - sent_at)
        writer.close()

    async def run() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    started = time.monotonic()
    asyncio.run(run())
    return Load(len(durations) / (time.monotonic() - started), durations)


def regardless(port: int, requests: Iterable[bytes], clients: int, seconds: float) -> list[Reply]:
    """Like `flat_out`, but it goes on whatever the responses are. After `seconds` every client hangs up."""
    remaining = enumerate(requests)
    replies: list[Reply] = []

    async def client(place: int) -> None:
        await asyncio.sleep(place / 1000)
        writer = None
        try:
            for number, request in remaining:
                sent_at, status, size, is_kept = time.monotonic(), 0, 0, False
                try:
                    if not writer:
                        reader, writer = await asyncio.open_connection("127.0.0.1", port)
                    writer.write(request)
                    head, body = await _response(reader)
                    status, size, is_kept = int(head[9:12]), len(body), _is_kept(head)
                except (OSError, EOFError):
                    await asyncio.sleep(0.01)
                finally:
                    replies.append(Reply(number, status, time.monotonic() - sent_at, size))
                if writer and not is_kept:
                    writer.transport.abort()
                    writer = None
        finally:
            if writer:
                writer.transport.abort()

    async def run() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(client, range(clients))), seconds)

    asyncio.run(run())
    return replies


def steady(*arguments: Any) -> int:
    """Like `on_schedule`, but each must be accepted. Returns how many it sent."""
    sent = on_schedule(*arguments)
    if not all(each.is_accepted for each in sent):
        raise Rejected("A request was rejected.")
    return len(sent)


def on_schedule(
    port: int,
    make: Callable[[int, float], bytes],
    rate: float,
    goes_on: Callable[[float], bool],
    connections: int = 128,
) -> list[Sent]:
    """Sends `rate` requests a second, however slow the responses are.

    `make` gets a request's number and the time when it is due; `goes_on` gets the seconds so far.
    """
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    free = asyncio.Semaphore(connections)

    async def is_accepted(request: bytes) -> bool:
        while idle and idle[-1][0].at_eof():
            idle.pop()[1].close()
        writer, head = None, b""
        with suppress(Rejected, OSError, EOFError):
            async with asyncio.timeout(_LONGEST_RESPONSE):
                reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
                head = await _exchange(reader, writer, request)
        if writer and head and _is_kept(head):
            idle.append((reader, writer))
        elif writer:
            writer.close()
        return bool(head)

    async def send(number: int, due: float) -> Sent:
        async with free:
            accepted = time.time() < due + _LONGEST_WAIT and await is_accepted(make(number, due))
        return Sent(time.time() - due, accepted)

    async def run() -> list[Sent]:
        started, sending = time.time(), []
        while goes_on(len(sending) / rate):
            due = started + len(sending) / rate
            await asyncio.sleep(due - time.time())
            sending.append(asyncio.create_task(send(len(sending), due)))
        results = await asyncio.gather(*sending)
        for _, writer in idle:
            writer.close()
        return results

    return asyncio.run(run())


async def _exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes) -> bytes:
    """Returns the head of the response."""
    writer.write(request)
    head, body = await _response(reader)
    if not head.startswith(b"HTTP/1.1 2"):
        raise Rejected(f"A request was rejected: {head[:40]!r} {body[:300]!r}")
    return head


async def _response(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    if length := _LENGTH.search(head):
        return head, await reader.readexactly(int(length[1]))
    chunks = []
    if b"transfer-encoding: chunked" in head.lower():
        while size := int(await reader.readuntil(b"\r\n"), 16):
            chunks.append((await reader.readexactly(size + 2))[:-2])
        await reader.readexactly(2)
    return head, b"".join(chunks)


def _is_kept(head: bytes) -> bool:
    return b"connection: close" not in head.lower()
