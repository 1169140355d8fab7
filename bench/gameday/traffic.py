"""The product that emits, with its own record of what was acknowledged."""

import itertools
import json
import random
import time
from collections import Counter
from contextlib import suppress

import requests

from bench.gameday.endpoints import Endpoint, Server
from tests.support.api import Api
from tests.support.waiting import wait_for

# Each customer has one endpoint of each kind in its tuple.
CUSTOMERS = [
    *[("good",)] * 12,
    *[("good", "flaky")] * 6,
    *[("slow",)] * 6,
    *[("limited",)] * 3,
    *[("ordered",), ("ordered flaky",), ("ordered flaky", "slow")],
]
_TYPES = ("order.placed", "order.paid", "order.shipped")
_DATA = "x" * 1000
PAYLOAD_BYTES = len(json.dumps(_DATA))
_SLOW_CUSTOMER = f"customer-{CUSTOMERS.index(('slow',))}"


class Traffic:
    def __init__(self, api: Api, seed: int) -> None:
        self._api = api
        self._chance = random.Random(seed)
        self._numbers = itertools.count(1)
        # By the error's code, or `no_response`.
        self.rejections: Counter[str] = Counter()
        self.extra_events = 0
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
            size = min(count - sent, self._chance.choice([1, 1, 5, 20]))
            events = [self._next_event(self._chance.choice(list(self.endpoints))) for _ in range(size)]
            self._submit(events)
            for event in events:
                self.acknowledged[event["customer"]].append(event["id"])
            sent += len(events)

    def occupy_a_worker(self) -> None:
        """Returns once one more event has reached a slow endpoint. It may run beside `emit`."""
        event = self._next_event(_SLOW_CUSTOMER)
        self._submit([event])
        self.acknowledged[_SLOW_CUSTOMER].append(event["id"])
        self.extra_events += 1
        wait_for(lambda: self.endpoints[_SLOW_CUSTOMER][0].arrivals[event["id"]])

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

    def _next_event(self, customer: str) -> dict[str, str]:
        number = next(self._numbers)
        kind = _TYPES[number % len(_TYPES)]
        return {"id": f"game-{number}", "customer": customer, "type": kind, "data": _DATA}

    def _submit(self, events: list[dict[str, str]]) -> None:
        """Tries again with the same ids, as a product would, until it is acknowledged."""
        path, body = (
            ("/v1/events", events[0]) if len(events) == 1 else ("/v1/events/batch", {"events": events})
        )
        for _ in range(600):
            code = "no_response"
            with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                response = self._api.request("POST", path, body)
                if response.status_code != 503:
                    return response.raise_for_status()
                code = response.json()["code"]
            self.rejections[code] += 1
            time.sleep(0.1)
        raise TimeoutError("The API rejected an event for a minute.")
