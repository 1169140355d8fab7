"""The product that emits and the endpoints that receive. Each keeps its own record."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import requests

from tests.support.api import Api
from tests.support.sink import Answer, Raw, Received, Sink

# Each customer has one endpoint of each kind in its tuple.
CUSTOMERS = [
    *[("good",)] * 12,
    *[("good", "flaky")] * 6,
    *[("slow",)] * 6,
    *[("limited",)] * 3,
    *[("ordered",), ("ordered flaky",), ("ordered flaky", "slow")],
]
_MOST_REFUSALS = 3


class Endpoint:
    """Refuses an event at most three times, so every event is accepted in the end."""

    def __init__(self, sink: Sink, kind: str, seed: str) -> None:
        self.kind = kind
        self.id = ""
        self.hook = sink.hook(self._answer)
        self.accepted: dict[str, None] = {}  # In the order of first acceptance.
        self.late_arrivals: Counter[str] = Counter()
        self._seed = seed
        self._arrivals: Counter[str] = Counter()
        self._lock = threading.Lock()

    def _answer(self, request: Received) -> int | Answer | Raw:
        event_id = request.event_id
        with self._lock:
            self._arrivals[event_id] += 1
            number = self._arrivals[event_id]
            if event_id in self.accepted:
                self.late_arrivals[event_id] += 1
                return 200  # Refusing what it already has would ask for a second duplicate.
        chance = random.Random(f"{self._seed} {event_id} {number}")
        if self.kind == "slow":
            time.sleep(chance.uniform(0.1, 0.6))
        if number <= _MOST_REFUSALS and "flaky" in self.kind and chance.random() < 0.15:
            return chance.choice([500, 502, 503, Raw([])])
        if number <= _MOST_REFUSALS and self.kind == "limited" and chance.random() < 0.01:
            return Answer(429, headers={"Retry-After": "1"})
        with self._lock:
            self.accepted.setdefault(event_id)
        return 200


class Traffic:
    def __init__(self, api: Api, sink: Sink, seed: int) -> None:
        self._api = api
        self._chance = random.Random(seed)
        self._count = 0
        self.refusals = 0
        self.acknowledged: dict[str, list[str]] = {}
        self.endpoints: dict[str, list[Endpoint]] = {}
        for number, kinds in enumerate(CUSTOMERS):
            customer = f"customer-{number}"
            self.acknowledged[customer] = []
            self.endpoints[customer] = [Endpoint(sink, kind, f"{seed} {customer}") for kind in kinds]
            for each in self.endpoints[customer]:
                limits = {
                    "ordered": "ordered" in each.kind,
                    "rate_limit": 20 if each.kind == "limited" else None,
                }
                each.id = api.post("/v1/endpoints", {"customer": customer, "url": each.hook.url, **limits})[
                    "id"
                ]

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
        return sum(each.hook.in_flight for theirs in self.endpoints.values() for each in theirs)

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
            self.refusals += 1
            time.sleep(0.1)
        raise TimeoutError("The API refused an event for a minute.")
