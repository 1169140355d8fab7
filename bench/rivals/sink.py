"""The rig's sink, made to tell events apart, so that a duplicate cannot hide a loss.

The first part of a path chooses the answer: /instant, /slow (100 ms), /hang (instant until told to
hang) or /flaky (503 the first time for one event in nine). /control/… drives it.
"""

import asyncio
import json
import re
import sys
import time

from bench import sink

_OK = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
_UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n"
_SERIAL = re.compile(rb'"serial": *(\d+)')


class Record:
    def __init__(self) -> None:
        # Those that were accepted since the last `take`, each with the time.
        self.arrivals: list[tuple[int, float]] = []
        self.refused: set[int] = set()
        self.is_hanging = False
        self.hung = 0

    def obey(self, command: str) -> object:
        if command == "take":
            taken, self.arrivals = self.arrivals, []
            return taken
        if command == "hang":
            self.is_hanging = True
        return self.hung


class Endpoint(sink.Endpoint):
    def __init__(self, record: Record) -> None:
        self.record = record

    def answer(self, path: list[str], request: bytearray) -> None:
        kind, record = path[0], self.record
        if kind == "control":
            body = json.dumps(record.obey(path[1]))
            self.transport.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            return
        found = _SERIAL.search(request)
        serial = int(found[1]) if found else -1
        if kind == "hang" and record.is_hanging:
            record.hung += 1
        # Nine shares no factor with the number of endpoints, or a few would get every refusal and be held.
        elif kind == "flaky" and serial % 9 == 0 and serial not in record.refused:
            record.refused.add(serial)
            self.transport.write(_UNAVAILABLE)
        else:
            record.arrivals.append((serial, time.time()))
            if kind == "slow":
                asyncio.get_running_loop().call_later(0.1, self.transport.write, _OK)
            else:
                self.transport.write(_OK)


async def serve(port: int) -> None:
    record = Record()
    await asyncio.get_running_loop().create_server(lambda: Endpoint(record), "127.0.0.1", port, backlog=4096)
    await asyncio.sleep(sink.LONGEST_RUN)


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
