"""The product that emits, with its own record of what was acknowledged."""

import random
import time
from contextlib import suppress

import requests

from bench.gameday.endpoints import Endpoint, Server
from tests.support.api import Api

# Each customer has one endpoint of each kind in its tuple.
CUSTOMERS = [
    *[("good",)] * 12,
    *[("good", "flaky")] * 6,
    *[("slow",)] * 6,
    *[("limited",)] * 3,
    *[("ordered",), ("ordered flaky",), ("ordered flaky", "slow")],
]


class Traffic:
    def __init__(self, api: Api, seed: int) -> None:
        self._api = api
        self._chance = random.Random(seed)
        self._count = 0
        self.rejections = 0
        self.acknowledged: dict[str, list[str]] = {}
        self.endpoints: dict[str, list[Endpoint]] = {}
        server = Server()
        for number, kinds in enumerate(CUSTOMERS):
            customer = f"customer-{number}"
            self.acknowledged[customer] = []
            self.endpoints[customer] = [server.add(kind, f"{seed} {customer}") for kind in kinds]
            for each in self.endpoints[customer]:
                limits = {
                    "ordered": "ordered" in each.kind,
                    "rate_limit": 20 if each.kind == "limited" else None,
                }
                each.id = api.post("/v1/endpoints", {"customer": customer, "url": each.url, **limits})["id"]

    def emit(self, count: int, seconds: float) -> None:
        """One request at a time, so that the order of acknowledgement is the order of emitting."""
        started, sent = time.monotonic(), 0
        while sent < count:
            time.sleep(max(0, started + seconds * sent / count - time.monotonic()))
            events = [
                self._next_event() for _ in range(min(count - sent, self._chance.choice([1, 1, 5, 20])))
            ]
            self._submit(events)
            for event in events:
                self.acknowledged[event["customer"]].append(event["id"])
            sent += len(events)

    def in_flight(self) -> int:
        return sum(each.in_flight for theirs in self.endpoints.values() for each in theirs)

    def missing(self) -> int:
        """Pairs of an acknowledged event and an endpoint that has no 2xx for it in its own record."""
        return sum(
            event_id not in each.accepted
            for customer, theirs in self.endpoints.items()
            for each in theirs
            for event_id in self.acknowledged[customer]
        )

    def _next_event(self) -> dict[str, str]:
        self._count += 1
        customer = self._chance.choice(list(self.endpoints))
        return {"id": f"game-{self._count}", "customer": customer, "type": "order.placed", "data": "x" * 1000}

    def _submit(self, events: list[dict[str, str]]) -> None:
        """Tries again with the same ids, as a product would, until it is acknowledged."""
        path, body = (
            ("/v1/events", events[0]) if len(events) == 1 else ("/v1/events/batch", {"events": events})
        )
        for _ in range(600):
            with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                response = self._api.request("POST", path, body)
                if response.status_code != 503:
                    return response.raise_for_status()
            self.rejections += 1
            time.sleep(0.1)
        raise TimeoutError("The API rejected an event for a minute.")
