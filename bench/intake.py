"""How fast events are accepted: by the API, and by the bundled receiver."""

import json
import time
from collections.abc import Iterator

from bench import load
from bench.rig import DATA, Figure, Rig, add_endpoints, api_request, batches, event, percentile
from dispatcher.base import ids
from dispatcher.contract import signing
from tests.support.processes import DISPATCHER, Process, environment, free_port, is_listening

CLIENTS = 32


def emit(rig: Rig) -> Iterator[Figure]:
    with rig.stack(workers=0) as stack:
        add_endpoints(stack.port, rig.urls("instant", 100))
        singles = [api_request("/v1/events", event(f"c{n % 100}")) for n in range(rig.scaled(10_000))]
        [rate] = rig.medians(lambda: [load.flat_out(stack.port, singles, CLIENTS).rate])
        yield Figure("emit singly, 32 clients", f"{rate:,.0f}/s", "1,200/s", rate >= 1200)
        hundreds = batches(rig.scaled(300) * 100, 100, size=100)
        [rate] = rig.medians(lambda: [load.flat_out(stack.port, hundreds, CLIENTS).rate * 100])
        yield Figure("emit in batches of 100, 32 clients", f"{rate:,.0f}/s", "5,000/s", rate >= 5000)


def receiver(rig: Rig) -> Iterator[Figure]:
    secret = signing.new_secret()
    body = json.dumps({"type": "invoice.paid", "data": DATA}).encode()

    def signed() -> bytes:
        headers = signing.signed_headers([secret], ids.new("evt"), int(time.time()), body)
        return load.post("/webhooks/bench", body, headers)

    for name, database_url in (("PostgreSQL", rig.postgres.create_database()), ("SQLite", "")):
        folder, port = rig.new_folder(), free_port()
        env = environment(PORT=port, DATABASE_URL=database_url, DISPATCHER_SOURCE_BENCH_SECRETS=secret)
        command = [*DISPATCHER, "receive", "--source", "bench:standard"]
        with Process(command, folder / "log", env=env, cwd=folder) as process:
            process.wait_until(lambda port=port: is_listening(port))
            load.flat_out(port, [signed()], 1)

            def run(port: int = port) -> list[float]:
                result = load.flat_out(port, [signed() for _ in range(rig.scaled(8000))], CLIENTS)
                return [result.rate, percentile(result.durations, 0.99)]

            rate, p99 = rig.medians(run)
        measured = f"{rate:,.0f}/s, p99 {p99:.0f} ms"
        yield Figure(
            f"the receiver on {name}, 32 clients", measured, "1,000/s, 100 ms", rate >= 1000 and p99 < 100
        )
