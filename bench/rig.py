"""What the benchmarks share: servers, sizes and the way a figure is reported."""

import json
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import trustme

from bench import load
from tests.support import released
from tests.support.plumbing import PgBouncer
from tests.support.processes import DISPATCHER, ROOT, Process, free_port, is_listening
from tests.support.servers import Postgres
from tests.support.stack import ADMIN_KEY, FAST_RETRIES, Stack

DATA = {
    "id": "in_1042",
    "lines": [{"sku": f"sku-{n:04}", "quantity": n, "note": "x" * 55} for n in range(10)],
}
AUTHORIZED = {"Authorization": f"Bearer {ADMIN_KEY}"}
ROUNDS = 8
# A running installation, and a function that gives it one round of work and returns the rate.
Rounds = AbstractContextManager[Callable[[], float]]


class Figure(NamedTuple):
    work: str
    measured: str
    target: str = ""
    is_met: bool | None = None


class Rig(ExitStack):
    """`scale` shrinks every count and duration; `runs` is how many a median is taken over."""

    def __init__(self, scale: float, runs: int) -> None:
        super().__init__()
        self.scale, self.runs = scale, runs
        self.rates: dict[str, float] = {}

    def __enter__(self) -> "Rig":
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.postgres = self.enter_context(Postgres("shared_buffers=1GB", "max_wal_size=4GB"))
        self.authority = authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        certificate = self.folder / "sink.pem"
        authority.issue_cert("*.loopback.test").private_key_and_cert_chain_pem.write_to_path(certificate)
        self.port, self.tls_port = free_port(), free_port()
        command = [sys.executable, "-m", "bench.sink", self.port, self.tls_port, certificate]
        self.sink = self.enter_context(Process(command, self.folder / "sink.log", cwd=ROOT))
        self.sink.wait_until(lambda: is_listening(self.port))
        return self

    def scaled(self, amount: float, least: int = 1) -> int:
        return max(least, round(amount * self.scale))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    @contextmanager
    def stack(
        self, workers: int = 2, pooler: PgBouncer | None = None, is_released: bool = False, **changed: object
    ) -> Iterator[Stack]:
        """On PostgreSQL, with the default settings. Its database is dropped, so no vacuum outlives it."""
        settings = dict.fromkeys([*FAST_RETRIES, "WEB_CONCURRENCY"], "")
        url = self.postgres.create_database()
        settings["DISPATCHER_CA_BUNDLE"] = str(self.folder / "ca.pem")
        folder, command = self.new_folder(), DISPATCHER
        if is_released:
            folder, command = released.export(folder), released.ON_NEWER_TABLES
        with Stack(
            pooler.before(url) if pooler else url, folder, workers, command, **settings | changed
        ) as stack:
            yield stack
        self.postgres.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def urls(self, kind: str, count: int) -> list[str]:
        return [f"http://127.0.0.1:{self.port}/{kind}/{n}" for n in range(count)]

    def tell_sink(self, command: str) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/control/{command}") as answer:
            return json.load(answer)

    def wait_for_arrivals(self, count: int, of: str = "count") -> float:
        """Returns deliveries a second, from the first arrival to the last."""
        most, rose_at = 0, time.monotonic()
        while (seen := self.tell_sink("count"))[of] < count:
            if seen[of] > most:
                most, rose_at = seen[of], time.monotonic()
            elif time.monotonic() > rose_at + 60:
                raise TimeoutError(f"only {seen[of]} of {count} arrived")
            time.sleep(0.1)
        return float(count / max(seen["last"] - seen["first"], 1e-6))

    def medians(self, run: Callable[[], Sequence[float]], runs: int | None = None) -> list[float]:
        results = [run() for _ in range(runs or self.runs)]
        return [statistics.median(column) for column in zip(*results, strict=True)]

    def in_turn(self, measure: Callable[[bool], Sequence[float]]) -> list[tuple[float, float, float]]:
        """For each figure: its medians with True and with False, and that of their ratio.

        Each goes first in every other run, since the machine's speed drifts.
        """
        order = [True, False]

        def run() -> list[float]:
            order.reverse()
            found = {each: measure(each) for each in order}
            pairs = zip(found[True], found[False], strict=True)
            return [figure for one, other in pairs for figure in (one, other, one / other)]

        figures = self.medians(run)
        return list(zip(figures[::3], figures[1::3], figures[2::3], strict=True))

    def in_rounds(self, start: Callable[[bool], Rounds], passes: int = 1) -> list[float]:
        """For each pass, the rates with True and False, and their ratio. Short turns spare it the drift."""

        def compare(one: Callable[[], float], other: Callable[[], float]) -> list[float]:
            times = {one: 0.0, other: 0.0}
            for each in [one, other, other, one] * (ROUNDS // 2):
                times[each] += 1 / each() / ROUNDS
            return [1 / times[one], 1 / times[other], times[other] / times[one]]

        def run() -> list[float]:
            with start(True) as one, start(False) as other:
                return [figure for _ in range(passes) for figure in compare(one, other)]

        return self.medians(run)


def api_request(path: str, body: object) -> bytes:
    return load.post(path, json.dumps(body).encode(), AUTHORIZED)


def add_endpoints(port: int, urls: Sequence[str], prefix: str = "c", **options: object) -> None:
    """One customer for each, so that an event makes one delivery."""
    bodies = ({"customer": f"{prefix}{n}", "url": url, **options} for n, url in enumerate(urls))
    load.flat_out(port, (api_request("/v1/endpoints", body) for body in bodies), 8)


def event(customer: str, data: object = DATA) -> dict[str, object]:
    return {"customer": customer, "type": "invoice.paid", "data": data}


def batches(count: int, customers: int, size: int = 500) -> list[bytes]:
    chunks = (range(start, min(start + size, count)) for start in range(0, count, size))
    return [
        api_request("/v1/events/batch", {"events": [event(f"c{n % customers}") for n in each]})
        for each in chunks
    ]


def percentile(values: Sequence[float], share: float) -> float:
    """In milliseconds."""
    return sorted(values)[min(len(values) - 1, int(len(values) * share))] * 1000


def cpu_seconds(processes: Iterable[Process]) -> float:
    total = 0.0
    for pid in (pid for process in processes for pid in process.family()):
        with suppress(psutil.NoSuchProcess):
            total += sum(psutil.Process(pid).cpu_times()[:4])
    return total
