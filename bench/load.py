"""A small HTTP client for load, on kept-alive loopback connections."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

# A request that has waited this long for a connection is dropped, so an overload leaves little to drain.
_LONGEST_WAIT = 2
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Load(NamedTuple):
    rate: float
    durations: list[float]


class Sent(NamedTuple):
    # From when it was due.
    seconds: float
    is_accepted: bool


class Rejected(RuntimeError):
    pass


def post(path: str, body: bytes, headers: Mapping[str, str]) -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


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
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        try:
            await _exchange(reader, writer, request)
        except (Rejected, OSError, EOFError):
            writer.close()
            return False
        idle.append((reader, writer))
        return True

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


async def _exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes) -> None:
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    body = await reader.readexactly(int(length[1]) if length else 0)
    if not head.startswith(b"HTTP/1.1 2"):
        raise Rejected(f"A request was rejected: {head[:40]!r} {body[:300]!r}")
