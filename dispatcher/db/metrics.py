"""Counters and histograms that live in SQL, so any process on any machine reports the same totals."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector
from sqlalchemy import Column, Double, MetaData, Table

from dispatcher.db.buffered_counter import BufferedCounter
from dispatcher.db.columns import Key
from dispatcher.db.database import Database

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0)
_BUCKETS = (*map(str, _BOUNDS), "+Inf")


def samples_table(name: str, metadata: MetaData) -> Table:
    """`part` is `total` for a counter, and a bucket's bound or `sum` for a histogram."""
    return Table(
        name,
        metadata,
        Column("name", Key, primary_key=True),
        Column("labels", Key, primary_key=True),
        Column("part", Key, primary_key=True),
        Column("value", Double, nullable=False),
    )


class Metrics:
    """`counters` and `histograms` map each metric's name, without `_total`, to its help text."""

    def __init__(
        self, database: Database, table: Table, counters: Mapping[str, str], histograms: Mapping[str, str]
    ) -> None:
        self._database = database
        self._table = table
        self._counters = counters
        self._histograms = histograms
        self._counts = BufferedCounter(database, table)

    def count(self, name: str, amount: int = 1, /, **labels: str) -> None:
        """An amount of 0 makes the series exist, so that its first rise shows in a `rate`."""
        self._counts.add((name, _encode(labels), "total"), value=amount)

    def observe(self, name: str, seconds: float, /, **labels: str) -> None:
        encoded = _encode(labels)
        self._counts.add((name, encoded, _BUCKETS[bisect.bisect_left(_BOUNDS, seconds)]), value=1)
        self._counts.add((name, encoded, "sum"), value=seconds)

    def flush(self) -> bool:
        return self._counts.flush()

    def render(
        self, gauges: Iterable[Metric], is_shown: Callable[[str, dict[str, str]], bool] = lambda *_: True
    ) -> bytes:
        """The text for `/metrics`: the flushed series that `is_shown` by name and labels, then `gauges`."""
        series: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        with self._database.read() as connection:
            for name, labels, part, value in connection.execute(self._table.select()):
                series[name, labels][part] = value
        families = {name: Metric(name, text, "counter") for name, text in self._counters.items()}
        families |= {name: Metric(name, text, "histogram") for name, text in self._histograms.items()}
        for (name, labels), parts in sorted(series.items()):
            if name in families and is_shown(name, decoded := msgspec.json.decode(labels)):
                _add_samples(families[name], decoded, parts)

        class Snapshot(Collector):
            def collect(self) -> list[Metric]:
                return [*families.values(), *gauges]

        return generate_latest(Snapshot())


def _encode(labels: Mapping[str, str]) -> str:
    return msgspec.json.encode(labels, order="sorted").decode()


def _add_samples(family: Metric, labels: dict[str, str], parts: Mapping[str, float]) -> None:
    if family.type == "counter":
        family.add_sample(f"{family.name}_total", labels, parts["total"])
        return
    seen = 0.0
    for bucket in _BUCKETS:
        seen += parts.get(bucket, 0)
        family.add_sample(f"{family.name}_bucket", {**labels, "le": bucket}, seen)
    family.add_sample(f"{family.name}_count", labels, seen)
    family.add_sample(f"{family.name}_sum", labels, parts.get("sum", 0))
