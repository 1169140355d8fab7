"""How fast a backlog drains. The processes are running and idle before it is let go."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from bench import load
from bench.rig import Figure, Rig, add_endpoints, batches, cpu_seconds
from dispatcher.base.settings import Settings
from dispatcher.core import sending
from dispatcher.core.access import SYSTEM
from dispatcher.operations.reports import stats
from dispatcher.process import local
from dispatcher.services import Services
from tests.support.processes import DISPATCHER, Process, environment, free_port
from tests.support.stack import ADMIN_KEY
from tests.support.waiting import wait_for

DELIVERIES = 20_000


def hundred_endpoints(rig: Rig) -> Iterator[Figure]:
    rig.rates["instant"], costs = _on_postgres(rig, rig.urls("instant", 100))
    yield Figure("drain, 100 endpoints, instant replies", f"{rig.rates['instant']:,.0f}/s")
    yield Figure("  CPU for one delivery", costs)
    yield Figure("drain, 100 endpoints, 100 ms replies", f"{our_rate(rig, 'slow'):,.0f}/s")


def many_endpoints(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(10_000)
    rate, costs = _on_postgres(rig, rig.urls("instant", count))
    yield _compared(rig, f"drain, {count:,} endpoints", rate)
    yield Figure("  CPU for one delivery", costs)
    rate, _ = _on_postgres(rig, rig.urls("close", count))
    yield _compared(rig, "  with a new connection each time", rate)._replace(target="", is_met=None)


def https(rig: Rig) -> Iterator[Figure]:
    urls = [f"https://h{n}.loopback.test:{rig.tls_port}/instant/{n}" for n in range(100)]
    # New workers for each run, so that each pays for its handshakes.
    rate, costs = sorted(_on_postgres(rig, urls, runs=1) for _ in range(rig.runs))[rig.runs // 2]
    yield _compared(rig, "drain, HTTPS, 100 host names", rate)
    yield Figure("  CPU for one delivery", costs)


def sqlite(rig: Rig) -> Iterator[Figure]:
    folder, port = rig.new_folder(), free_port()
    env = environment(
        PORT=port,
        DISPATCHER_DATA_DIR=folder,
        DISPATCHER_API_KEY=ADMIN_KEY,
        DISPATCHER_ALLOWED_NETWORKS="127.0.0.1",
    )
    with Process([*DISPATCHER, "serve"], folder / "log", env=env) as serve:
        serve.wait_until(lambda: "is running" in serve.output)
        with closing(Services(local.existing(Settings.from_env(env)))) as services:
            rate, _ = _drain(rig, services, port, rig.urls("instant", 100), {})
        serve.stop()
    yield _compared(rig, "drain, SQLite under `dispatcher serve`", rate)


def _on_postgres(rig: Rig, urls: Sequence[str], runs: int | None = None) -> tuple[float, str]:
    with rig.stack() as stack:
        parts = {
            "workers": stack.workers,
            "PostgreSQL": [rig.postgres.process],
            "Redis": [stack.redis.process],
            "receiver": [rig.sink],
        }
        return _drain(rig, stack.services, stack.port, urls, parts, runs)


def _drain(
    rig: Rig,
    services: Services,
    port: int,
    urls: Sequence[str],
    parts: Mapping[str, list[Process]],
    runs: int | None = None,
) -> tuple[float, str]:
    count = rig.scaled(DELIVERIES)
    add_endpoints(port, urls)

    def run() -> list[float]:
        sending.pause(services, SYSTEM)
        load.flat_out(port, batches(count, len(urls)), 2)
        services.queues.redis.flushall()  # So that each run earns its concurrency afresh.
        rig.tell_sink("reset")
        before = [cpu_seconds(processes) for processes in parts.values()]
        sending.resume(services, SYSTEM)
        rate = rig.wait_for_arrivals(count)
        wait_for(lambda: not stats.status(services, SYSTEM).backlog.count)
        spent = [
            cpu_seconds(processes) - start for processes, start in zip(parts.values(), before, strict=True)
        ]
        if rig.tell_sink("count")["count"] != count or stats.status(services, SYSTEM).dead_letters.count:
            raise RuntimeError("The drain did not deliver each event exactly once.")
        return [rate, *(seconds / count * 1e6 for seconds in spent)]

    rate, *costs = rig.medians(run, runs)
    return rate, ", ".join(f"{part} {cost:.0f} µs" for part, cost in zip(parts, costs, strict=True))


def our_rate(rig: Rig, kind: str) -> float:
    """Over 100 endpoints, measured once in a run."""
    if kind not in rig.rates:
        rig.rates[kind], _ = _on_postgres(rig, rig.urls(kind, 100))
    return rig.rates[kind]


def _compared(rig: Rig, work: str, rate: float) -> Figure:
    share = rate / our_rate(rig, "instant")
    return Figure(work, f"{rate:,.0f}/s, {share:.0%}", "70% of the first row", share >= 0.7)
