"""Numbered events through one contender to a sink, and what became of each."""

import base64
import json
import math
import random
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from bench.rig import percentile
from bench.rivals import pacing
from bench.rivals.contender import FIRST_RETRY, Contender, Event
from tests.support.processes import ROOT, Process, free_port, is_listening

# Events that are missing after this long without any arrival are not coming.
PATIENCE = 3 * FIRST_RETRY


class Emitted(NamedTuple):
    serial: int
    customer: str
    due: float
    is_acknowledged: bool


class Traffic:
    def __init__(self, contender: Contender, sink_port: int) -> None:
        self.contender, self._sink_port = contender, sink_port
        self._arrived: dict[int, float] = {}
        self._next_serial = 0

    def customers(self, kind: str, count: int) -> list[str]:
        """New ones, each with one endpoint that answers as `kind` says."""
        names = [f"{kind}{n}" for n in range(count)]
        for name in names:
            self.contender.add_endpoint(name, f"http://127.0.0.1:{self._sink_port}/{kind}/{name}")
        return names

    def flow(self, customers: Sequence[str], rate: float, seconds: float, batch: int = 1) -> list[Emitted]:
        """`rate` events a second, to each customer in turn."""
        count, first = math.ceil(rate * seconds / batch), self._next_serial
        self._next_serial += count * batch

        def serials(number: int) -> range:
            return range(first + number * batch, first + (number + 1) * batch)

        def make(number: int) -> bytes:
            events: list[Event] = [(customers[n % len(customers)], _data(n)) for n in serials(number)]
            return self.contender.emit_batch(events) if batch > 1 else self.contender.emit(events[0])

        return [
            Emitted(serial, customers[serial % len(customers)], *sent)
            for number, sent in enumerate(pacing.offer(self.contender.port, make, rate / batch, count))
            for serial in serials(number)
        ]

    def settle(self, emitted: Sequence[Emitted]) -> list[Emitted]:
        """Waits for the acknowledged ones, and returns those that never came."""
        missing, rose_at = [each for each in emitted if each.is_acknowledged], time.monotonic()
        while True:
            for serial, at in self.tell_sink("take"):
                self._arrived.setdefault(serial, at)
            still = [each for each in missing if each.serial not in self._arrived]
            if len(still) < len(missing):
                missing, rose_at = still, time.monotonic()
            if not missing or time.monotonic() > rose_at + PATIENCE:
                return missing
            time.sleep(0.2)

    def p99(self, emitted: Sequence[Emitted]) -> float:
        """Milliseconds from when each emit was due. One that was refused or never came is endlessly late."""
        self.settle(emitted)
        return percentile([self._arrived.get(each.serial, math.inf) - each.due for each in emitted], 0.99)

    def warm_up(self, customers: Sequence[str], rate: float, seconds: float) -> None:
        """Fills pools and caches, and shows that the driver works."""
        emitted = self.flow(customers, rate, seconds)
        if self.settle(emitted) or not any(each.is_acknowledged for each in emitted):
            log = self.contender.programs[0].output[-2000:]
            raise RuntimeError(f"{self.contender.name} did not deliver its first events:\n{log}")

    def tell_sink(self, command: str) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self._sink_port}/control/{command}") as answer:
            return json.load(answer)


@contextmanager
def through(contender: Contender) -> Iterator[Traffic]:
    port = free_port()
    command = [sys.executable, "-m", "bench.rivals.sink", port]
    with Process(command, contender.rig.new_folder() / "sink.log", cwd=ROOT) as sink, contender:
        sink.wait_until(lambda: is_listening(port))
        yield Traffic(contender, port)


def _data(serial: int) -> dict[str, object]:
    """1 kB. The notes are random, so that no store can shrink them to nothing, and the same for all."""
    noise = base64.urlsafe_b64encode(random.Random(serial).randbytes(420)).decode()
    lines = [{"sku": f"sku-{n:04}", "quantity": n, "note": noise[n * 56 : (n + 1) * 56]} for n in range(10)]
    return {"serial": serial, "lines": lines}
