"""Requests on a fixed schedule, to a server that may be pushed past what it can take."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import NamedTuple

CONNECTIONS = 128
# A request that has waited this long for a connection is dropped, so an overload leaves little to drain.
LONGEST_WAIT = 2
LONGEST_ANSWER = 30
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Sent(NamedTuple):
    due: float
    is_acknowledged: bool


def offer(port: int, make: Callable[[int], bytes], rate: float, count: int) -> list[Sent]:
    """`make` gets a request's number, which is also its place in the result."""
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    free = asyncio.Semaphore(CONNECTIONS)

    async def exchange(request: bytes) -> bool:
        while idle and idle[-1][0].at_eof():
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        is_accepted = False
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            await reader.readexactly(int(length[1]) if length else 0)
            is_accepted = head.startswith(b"HTTP/1.1 2")
        finally:
            if is_accepted:
                idle.append((reader, writer))
            else:
                writer.close()
        return is_accepted

    async def send(number: int, due: float) -> Sent:
        async with free:
            try:
                async with asyncio.timeout(LONGEST_ANSWER):
                    return Sent(due, time.time() < due + LONGEST_WAIT and await exchange(make(number)))
            except (OSError, EOFError):
                return Sent(due, False)

    async def run() -> list[Sent]:
        started, sending = time.time(), []
        for number in range(count):
            due = started + number / rate
            await asyncio.sleep(due - time.time())
            sending.append(asyncio.create_task(send(number, due)))
        results = await asyncio.gather(*sending)
        for _, writer in idle:
            writer.close()
        return results

    return asyncio.run(run())
