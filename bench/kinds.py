"""Each kind of destination beside HTTP, and what long polls cost while nothing happens."""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sqlalchemy import func, select

from bench import load
from bench.rig import Figure, Rig, api_request, batches, cpu_seconds
from dispatcher.client import Client
from dispatcher.db.tables import attempts, deliveries
from dispatcher.destinations.kinds import KINDS
from dispatcher.engine import sending
from dispatcher.engine.access import SYSTEM
from dispatcher.serving.server import allow_many_sockets
from tests.support.brokers import SERVERS
from tests.support.processes import Process
from tests.support.stack import Stack
from tests.support.waiting import wait_for

_ENDPOINTS = 20
# Fewer for moto and MinIO, which are slow.
_DELIVERIES = {"sqs": 1000, "s3": 3000}


def drains(rig: Rig) -> Iterator[Figure]:
    """Each in turn with a drain over HTTP."""
    chosen, sink = re.compile(os.getenv("BENCH_ONLY", "")).search, f"http://127.0.0.1:{rig.port}"
    keys = {"credentials": {"access_key_id": "a", "secret_access_key": "a secret"}}
    at_once = {
        "poll": {"kind": "poll"},
        "batches of 100": {"url": f"{sink}/instant/0", "batch": {}},
        "sqs, to a stand-in that answers at once": {"kind": "sqs", "url": f"{sink}/1/queue", **keys},
        "s3, to a stand-in that answers at once": {"kind": "s3", "url": f"{sink}/bucket", **keys},
    }
    for name in filter(chosen, at_once):
        yield _beside_http(rig, name, at_once[name], rig.sink)
    for kind in filter(chosen, SERVERS):
        with SERVERS[kind](rig.new_folder()) as server:
            place = server.place()
            place.create()
            yield _beside_http(rig, kind, place.settings, server.process)


def _beside_http(rig: Rig, name: str, settings: dict, server: Process) -> Figure:
    def run() -> list[float]:
        plain, _, _ = _drain(rig, {"url": rig.urls("instant", 1)[0]}, rig.sink, 10_000)
        rate, ours, theirs = _drain(rig, settings, server, _DELIVERIES.get(name, 10_000))
        return [rate, rate / plain, ours, theirs]

    rate, share, ours, theirs = rig.medians(run)
    measured = f"{rate:,.0f}/s, {share:.0%}; CPU for one: ours {ours:.0f} µs, the server's {theirs:.0f} µs"
    if name in _DELIVERIES:  # The stand-in's row says whether this server is the limit.
        return Figure(f"drain, {name}", measured)
    return Figure(f"drain, {name}", measured, "50% of HTTP", share >= 0.5)


def _drain(rig: Rig, settings: dict, server: Process, count: int) -> tuple[float, float, float]:
    """Deliveries a second by the log's times, and the µs of CPU for one: ours, and the server's."""
    count = rig.scaled(count)
    # moto takes more than the usual timeout to answer hundreds at once.
    patient = rig.stack(DISPATCHER_DESTINATIONS=",".join(KINDS), DISPATCHER_REQUEST_TIMEOUT=60)
    with patient as stack, ThreadPoolExecutor(4) as consumers:
        made = [
            stack.api.post("/v1/endpoints", {"customer": f"c{n}", **settings})["id"]
            for n in range(_ENDPOINTS)
        ]
        sending.pause(stack.services, SYSTEM)
        load.flat_out(stack.port, batches(count, _ENDPOINTS), 2)
        parts = [stack.web, *stack.workers, stack.redis.process, rig.postgres.process], [server]
        before = [cpu_seconds(each) for each in parts]
        sending.resume(stack.services, SYSTEM)
        if settings.get("kind") == "poll":
            list(consumers.map(lambda each: _consume(stack, each), made))
        wait_for(
            lambda: time.sleep(0.3) or not stack.api.get("/v1/deliveries", status="pending", limit=1)["data"],
            600,
        )
        ours, theirs = (
            (cpu_seconds(each) - start) / count * 1e6 for each, start in zip(parts, before, strict=True)
        )
        span = select(
            func.count(), func.min(deliveries.c.last_attempt_at), func.max(deliveries.c.finished_at)
        )
        with stack.services.database.read() as connection:
            done, first, last = connection.execute(
                span.where(deliveries.c.status == "succeeded", deliveries.c.attempt_count == 1)
            ).one()
            error = connection.scalar(select(func.max(attempts.c.error)))
        if done != count:
            raise RuntimeError(f"{count - done} were not delivered at their first attempt. {error}")
    return count / (last - first).total_seconds(), ours, theirs


def _consume(stack: Stack, endpoint_id: str) -> None:
    with Client(stack.url, stack.api.key) as client:
        while found := client.poll(endpoint_id):
            client.acknowledge(endpoint_id, [each.receipt for each in found])


def idle_polls(rig: Rig) -> Iterator[Figure]:
    allow_many_sockets()
    count = rig.scaled(1000)
    total, web, postgres, redis = rig.medians(partial(_shares_of_a_core, rig, count, rig.scaled(30)))
    measured = f"{total:.1%} of a core: web {web:.1%}, PostgreSQL {postgres:.1%}, Redis {redis:.1%}"
    yield Figure(f"{count:,} idle long polls", measured, "5%", total < 0.05)


def _shares_of_a_core(rig: Rig, count: int, wait: int) -> list[float]:
    """Each poll has an endpoint and a token, and comes again as its wait ends. They are evenly spread."""
    with rig.stack(workers=0) as stack, ThreadPoolExecutor(1) as pool:
        load.flat_out(
            stack.port,
            (api_request("/v1/endpoints", {"customer": f"c{n}", "kind": "poll"}) for n in range(count)),
            8,
        )
        polls = []
        for each in stack.api.every("/v1/endpoints"):
            token = stack.api.post(f"/v1/endpoints/{each['id']}/poll-token")["token"]
            polls.append(
                load.post(
                    f"/v1/endpoints/{each['id']}/poll",
                    b'{"wait": %d}' % wait,
                    {"Authorization": f"Bearer {token}"},
                )
            )
        parts = stack.web, rig.postgres.process, stack.redis.process
        polling = pool.submit(load.again_and_again, stack.port, polls, wait, 2 * wait + 2)
        time.sleep(wait + 1)
        before = {each: cpu_seconds([each]) for each in parts}
        time.sleep(wait)
        shares = [(cpu_seconds([each]) - before[each]) / wait for each in parts]
        polling.result()
    return [sum(shares), *shares]
