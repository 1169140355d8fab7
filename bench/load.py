"""A small HTTP client for load, on kept-alive loopback connections."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Load(NamedTuple):
    seconds: float
    durations: list[float]

    @property
    def rate(self) -> float:
        return len(self.durations) / self.seconds


def post(path: str, body: bytes, headers: Mapping[str, str]) -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def flat_out(port: int, requests: Iterable[bytes], clients: int) -> Load:
    """Each client sends its next request as soon as it has the last one's answer."""
    remaining = iter(requests)
    durations: list[float] = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in remaining:
            durations.append(await _exchange(reader, writer, request))
        writer.close()

    async def run() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    started = time.monotonic()
    asyncio.run(run())
    return Load(time.monotonic() - started, durations)


def again_and_again(port: int, requests: Sequence[bytes], spread_over: float, seconds: float) -> None:
    """Each request has a connection, and is sent again as soon as it is answered."""

    async def client(number: int) -> None:
        await asyncio.sleep(spread_over * number / len(requests))
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            while True:
                await _exchange(reader, writer, requests[number])

    async def run() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(client, range(len(requests)))), seconds)

    asyncio.run(run())


class Timed(NamedTuple):
    # From when it was due.
    seconds: float
    is_accepted: bool


class Refused(RuntimeError):
    pass


def steady(
    port: int, make: Callable[[int, float], bytes], rate: float, goes_on: Callable[[float], bool]
) -> int:
    """Like `timed`, but each must be accepted. Returns how many it sent."""
    sent = timed(port, make, rate, goes_on)
    if not all(each.is_accepted for each in sent):
        raise Refused("A request was refused.")
    return len(sent)


def timed(
    port: int, make: Callable[[int, float], bytes], rate: float, goes_on: Callable[[float], bool]
) -> list[Timed]:
    """Sends on a fixed schedule, however slow the answers are.

    `make` gets a request's number and the time when it is due; `goes_on` gets the seconds so far.
    """
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    results: list[Timed] = []

    async def send(request: bytes, due: float) -> None:
        while idle and idle[-1][0].at_eof():
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        try:
            await _exchange(reader, writer, request)
        except Refused:
            results.append(Timed(time.time() - due, False))
            writer.close()
        else:
            results.append(Timed(time.time() - due, True))
            idle.append((reader, writer))

    async def run() -> None:
        started, count = time.time(), 0
        async with asyncio.TaskGroup() as sending:
            while goes_on(count / rate):
                due = started + count / rate
                await asyncio.sleep(due - time.time())
                sending.create_task(send(make(count, due), due))
                count += 1
        for _, writer in idle:
            writer.close()

    asyncio.run(run())
    return results


async def _exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes) -> float:
    started = time.monotonic()
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    body = await reader.readexactly(int(length[1]) if length else 0)
    if not head.startswith(b"HTTP/1.1 2"):
        raise Refused(f"A request was refused: {head[:40]!r} {body[:300]!r}")
    return time.monotonic() - started
