"""How fast a backlog drains. The processes are running and idle before it is let go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from bench import load
from bench.rig import ROUNDS, Figure, Rig, Rounds, add_endpoints, batches, cpu_seconds
from dispatcher.common import data_folder
from dispatcher.common.settings import Settings
from dispatcher.engine import sending
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.services import Services
from dispatcher.operations.reports import stats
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


def extras(rig: Rig) -> Iterator[Figure]:
    """Each beside a drain without it: on new workers, which pay for tokens and handshakes, and then again."""
    plain, secure = (
        rig.urls("instant", 100),
        [f"https://h{n}.loopback.test:{rig.tls_port}/instant/{n}" for n in range(100)],
    )
    client = rig.authority.issue_cert("client.example")
    pems = {
        "certificate": client.cert_chain_pems[0],
        "key": client.private_key_pem,
        "ca": rig.authority.cert_pem,
    }
    code = "function handler(w) { w.payload = {text: w.eventType, id: w.payload.id}; return w }"
    kinds: dict[str, tuple[list[str], dict[str, object], float]] = {
        "OAuth2": (plain, {"oauth2": token_client(rig, "issued")}, 0.9),
        "a small transformation": (plain, {"transformation": {"code": code}}, 0.6),
        "a client certificate": (
            secure,
            {"tls": {name: pem.bytes().decode() for name, pem in pems.items()}},
            0.9,
        ),
    }

    def start(urls: list[str], settings: dict[str, object], has_it: bool) -> Rounds:
        return rounds(rig, urls, settings if has_it else {}, DISPATCHER_TRANSFORMATIONS=1)

    for name, (urls, settings, goal) in kinds.items():
        *_, at_first, rate, _, share = rig.in_rounds(partial(start, urls, settings), passes=2)
        measured = f"{rate:,.0f}/s, {share:.0%} of the rate without; {at_first:.0%} on new workers"
        yield Figure(f"drain with {name}", measured, f"{goal:.0%}", share >= goal)


def encryption(rig: Rig) -> Iterator[Figure]:
    rate, _, share = rig.in_rounds(lambda is_on: rounds(rig, DISPATCHER_ENCRYPT_PAYLOADS=is_on))
    measured = f"{rate:,.0f}/s, {share:.0%} of the rate without"
    yield Figure("drain with payloads and responses encrypted", measured, "90%", share >= 0.9)


@contextmanager
def rounds(
    rig: Rig,
    urls: Sequence[str] = (),
    settings: Mapping[str, object] = {},
    each: float = DELIVERIES / ROUNDS,
    **options: Any,
) -> Iterator[Callable[[], float]]:
    """`settings` are the endpoints', and `options` the stack's."""
    urls = urls or rig.urls("instant", 100)
    with rig.stack(**options) as stack:
        add_endpoints(stack.port, urls, **settings)
        count = rig.scaled(each, 2)
        yield lambda: _let_go(rig, stack.services, stack.port, count, len(urls), {})[0]


def token_client(rig: Rig, answer: str) -> dict[str, str]:
    return {
        "token_url": f"http://127.0.0.1:{rig.port}/token/{answer}",
        "client_id": "bench",
        "client_secret": "a secret",
    }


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
        with closing(Services(data_folder.existing(Settings.from_env(env)))) as services:
            rate, _ = drain(rig, services, port, rig.urls("instant", 100), {})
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
        return drain(rig, stack.services, stack.port, urls, parts, runs)


def drain(
    rig: Rig,
    services: Services,
    port: int,
    urls: Sequence[str],
    parts: Mapping[str, list[Process]],
    runs: int | None = None,
) -> tuple[float, str]:
    count = rig.scaled(DELIVERIES)
    add_endpoints(port, urls)
    rate, *costs = rig.medians(partial(_let_go, rig, services, port, count, len(urls), parts), runs)
    return rate, ", ".join(f"{part} {cost:.0f} µs" for part, cost in zip(parts, costs, strict=True))


def _let_go(
    rig: Rig, services: Services, port: int, count: int, endpoints: int, parts: Mapping[str, list[Process]]
) -> list[float]:
    """The rate, and each part's µs of CPU for one delivery."""
    sending.pause(services, SYSTEM)
    load.flat_out(port, batches(count, endpoints), 2)
    services.queues.redis.flushall()  # So that each run earns its concurrency afresh.
    rig.tell_sink("reset")
    before = [cpu_seconds(processes) for processes in parts.values()]
    sending.resume(services, SYSTEM)
    rate = rig.wait_for_arrivals(count)
    wait_for(lambda: not stats.status(services, SYSTEM).backlog.count)
    spent = [cpu_seconds(processes) - start for processes, start in zip(parts.values(), before, strict=True)]
    if rig.tell_sink("count")["count"] != count or stats.status(services, SYSTEM).dead_letters.count:
        raise RuntimeError("The drain did not deliver each event exactly once.")
    return [rate, *(seconds / count * 1e6 for seconds in spent)]


def our_rate(rig: Rig, kind: str) -> float:
    """Over 100 endpoints, measured once in a run."""
    if kind not in rig.rates:
        rig.rates[kind], _ = _on_postgres(rig, rig.urls(kind, 100))
    return rig.rates[kind]


def _compared(rig: Rig, work: str, rate: float) -> Figure:
    share = rate / our_rate(rig, "instant")
    return Figure(work, f"{rate:,.0f}/s, {share:.0%}", "70% of the first row", share >= 0.7)
