"""The customers' side: loopback endpoints that keep their own record of what they accepted."""

import asyncio
import itertools
import json
import random
import re
import socket
import threading
from collections import Counter
from contextlib import suppress

_MOST_REJECTIONS = 3
_HANG_UP = 0
_HEADER = re.compile(r"\r\n([^:]+): *([^\r]*)")


class Endpoint:
    """Rejects an event at most three times, so every event is accepted in the end."""

    def __init__(self, url: str, kind: str, seed: str) -> None:
        self.url, self.kind = url, kind
        self.id = ""
        self.in_flight = 0
        self.accepted: dict[str, str] = {}  # Types by event, in the order of first acceptance.
        self.late_arrivals: Counter[str] = Counter()
        self.arrivals: Counter[str] = Counter()
        # The dispatcher takes these for an idle connection's end, and sends again within the same attempt.
        self.hang_ups_on_kept_connections = 0
        self._seed = seed

    async def respond(self, event_id: str, event_type: str) -> int:
        if event_id in self.accepted:
            self.late_arrivals[event_id] += 1
            return 200  # Rejecting what it already has would ask for a second duplicate.
        self.arrivals[event_id] += 1
        number = self.arrivals[event_id]
        chance = random.Random(f"{self._seed} {event_id} {number}")
        self.in_flight += 1
        await asyncio.sleep(chance.uniform(0.1, 0.6) if self.kind == "slow" else 0)
        self.in_flight -= 1
        if number <= _MOST_REJECTIONS and "flaky" in self.kind and chance.random() < 0.15:
            return chance.choice([500, 502, 503, _HANG_UP])
        if number <= _MOST_REJECTIONS and self.kind == "limited" and chance.random() < 0.01:
            return 429
        self.accepted.setdefault(event_id, event_type)
        return 200


class Server:
    """On one event loop: with a thread for each connection, the busy ones starve those not yet accepted."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._endpoints: dict[str, Endpoint] = {}
        threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True).start()

    def add(self, kind: str, seed: str) -> Endpoint:
        path = f"/{len(self._endpoints)}"
        self._endpoints[path] = Endpoint(
            f"http://127.0.0.1:{self._listener.getsockname()[1]}{path}", kind, seed
        )
        return self._endpoints[path]

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._handle, sock=self._listener, backlog=4096)
        await server.serve_forever()

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            for answered in itertools.count():
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                headers = {name.lower(): value for name, value in _HEADER.findall(head)}
                body = json.loads(await reader.readexactly(int(headers["content-length"])))
                endpoint = self._endpoints[head.split()[1]]
                status = await endpoint.respond(headers["webhook-id"], body["type"])
                if status == _HANG_UP:
                    endpoint.hang_ups_on_kept_connections += answered > 0
                    break
                wait = "Retry-After: 1\r\n" if status == 429 else ""
                writer.write(f"HTTP/1.1 {status} Status\r\n{wait}Content-Length: 0\r\n\r\n".encode())
        writer.close()
