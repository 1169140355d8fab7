"""How fast the API accepts events."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from bench import load
from bench.rig import DATA, Figure, Rig, add_endpoints, api_request, batches, event

CLIENTS = 32


def emit(rig: Rig) -> Iterator[Figure]:
    with rig.stack(workers=0) as stack:
        add_endpoints(stack.port, rig.urls("instant", 100))
        [rate] = rig.medians(lambda: [_singly(stack.port, rig.scaled(10_000))])
        yield Figure("emit singly, 32 clients", f"{rate:,.0f}/s", "1,200/s", rate >= 1200)
        hundreds = batches(rig.scaled(300) * 100, 100, size=100)
        [rate] = rig.medians(lambda: [load.flat_out(stack.port, hundreds, CLIENTS).rate * 100])
        yield Figure("emit in batches of 100, 32 clients", f"{rate:,.0f}/s", "5,000/s", rate >= 5000)


@contextmanager
def rounds(rig: Rig, **options: Any) -> Iterator[Callable[[], float]]:
    with rig.stack(workers=0, **options) as stack:
        add_endpoints(stack.port, rig.urls("instant", 100))
        yield partial(_singly, stack.port, rig.scaled(2000))


def _singly(port: int, count: int) -> float:
    singles = [api_request("/v1/events", event(f"c{n % 100}")) for n in range(count)]
    return load.flat_out(port, singles, CLIENTS).rate


def svix_emit(rig: Rig) -> Iterator[Figure]:
    """Both with an idempotency key, as both clients send one, and with a stored API key."""
    with rig.stack(workers=0) as stack:
        authorized = {"Authorization": f"Bearer {stack.api_with('emit').key}"}
        for n, url in enumerate(rig.urls("instant", 100)):
            stack.api.post("/api/v1/app", {"name": "Customer", "uid": f"c{n}"})
            stack.api.post(f"/api/v1/app/c{n}/endpoint", {"url": url})

        def rate(is_svix: bool) -> float:
            def request(customer: str) -> bytes:
                path = f"/api/v1/app/{customer}/msg?with_content=false" if is_svix else "/v1/events"
                body = {"eventType": "invoice.paid", "payload": DATA} if is_svix else event(customer)
                return load.post(
                    path, json.dumps(body).encode(), authorized | {"Idempotency-Key": uuid.uuid4().hex}
                )

            return load.flat_out(
                stack.port, [request(f"c{n % 100}") for n in range(rig.scaled(3000))], CLIENTS
            ).rate

        def run() -> list[float]:
            ours, theirs, theirs_again, ours_again = map(rate, (False, True, True, False))
            return [(theirs + theirs_again) / 2, (ours + ours_again) / (theirs + theirs_again)]

        rate(is_svix=True)
        svix_rate, cost = rig.medians(run)
    measured = f"{svix_rate:,.0f}/s, at {cost:.0%} of the cost through `/v1`"
    yield Figure("emit through `/api/v1`, 32 clients", measured, "115%", cost <= 1.15)
