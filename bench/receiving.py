"""How fast the bundled receiver acknowledges events, and how fast it runs their handlers."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from sqlalchemy import func, select, text

from bench import load
from bench.intake import CLIENTS
from bench.rig import DATA, Figure, Rig, percentile
from dispatcher.common import clock, ids
from dispatcher.contract import signing
from dispatcher.db.database import Database
from dispatcher.receiver.inbox import Inbox, Selection
from dispatcher.receiver.tables import events
from tests.support.processes import DISPATCHER, ROOT, Process, environment, free_port

_SECRET = signing.new_secret()
_DATABASES = ("PostgreSQL", "SQLite")
_EVENTS = 8000
_HANDLERS = {"invoice.read": "a trivial handler", "invoice.written": "a handler that writes a row"}


def acknowledgements(rig: Rig) -> Iterator[Figure]:
    def run(port: int) -> list[float]:
        result = _send(port, rig.scaled(_EVENTS), "invoice.read")
        return [result.rate, percentile(result.durations, 0.99)]

    for name in _DATABASES:
        with _receiver(rig, name) as (port, _):
            rate, p99 = rig.medians(partial(run, port))
        measured, is_met = f"{rate:,.0f}/s, p99 {p99:.0f} ms", rate >= 1000 and p99 < 100
        yield Figure(f"the receiver on {name}, 32 clients", measured, "1,000/s, 100 ms", is_met)


def processor(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(_EVENTS)
    for name in _DATABASES:
        with _receiver(rig, name, "--handlers=bench.handlers:router") as (port, database):
            for event_type, handler in _HANDLERS.items():
                [rate] = rig.medians(partial(_drain, port, database, count, event_type))
                yield Figure(f"one processor on {name}, {handler}", f"{rate:,.0f}/s", "1,000/s", rate >= 1000)
            with database.read() as connection:
                effects = connection.execute(
                    text("SELECT count(*), count(DISTINCT event) FROM effects")
                ).one()
            if set(effects) != {count * rig.runs}:
                raise RuntimeError("The handlers did not write exactly one row for each event.")
            rate, behind = rig.medians(partial(_keep_up, port, database, count))
        measured = f"{rate:,.0f}/s, done {behind:.1f} s after the last"
        yield Figure("  receiving and a trivial handler at once", measured, "1,000/s", rate >= 1000)


@contextmanager
def _receiver(rig: Rig, name: str, *options: str) -> Iterator[tuple[int, Database]]:
    folder, port = rig.new_folder(), free_port()
    url = f"sqlite:///{folder}/inbox.db" if name == "SQLite" else rig.postgres.create_database()
    env = environment(PORT=port, DATABASE_URL=url, DISPATCHER_SOURCE_BENCH_SECRETS=_SECRET)
    command = [*DISPATCHER, "receive", "--source", "bench:standard", *options]
    with Process(command, folder / "log", env=env, cwd=ROOT) as process, closing(Database(url)) as database:
        process.wait_until(lambda: "Receiving at" in process.output)
        with database.write() as connection:
            connection.execute(text("CREATE TABLE effects (event text, invoice text)"))
        _send(port, 1, "invoice.read")
        if options:
            _wait_until_processed(database)
        yield port, database
        process.stop()


def _send(port: int, count: int, event_type: str) -> load.Load:
    body = json.dumps({"type": event_type, "data": DATA}).encode()
    signed = (signing.signed_headers([_SECRET], ids.new("evt"), int(time.time()), body) for _ in range(count))
    return load.flat_out(port, [load.post("/webhooks/bench", body, each) for each in signed], CLIENTS)


def _drain(port: int, database: Database, count: int, event_type: str) -> list[float]:
    Inbox(database).pause()
    _send(port, count, event_type)
    started = time.time()
    Inbox(database).resume()
    return [count / (_wait_until_processed(database) - started)]


def _keep_up(port: int, database: Database, count: int) -> list[float]:
    seconds, sent_at = _send(port, count, "invoice.read").seconds, time.time()
    behind = max(0, _wait_until_processed(database) - sent_at)
    return [count / (seconds + behind), behind]


def _wait_until_processed(database: Database) -> float:
    """Returns when the last event was."""
    inbox, deadline = Inbox(database), clock.after(300)
    while inbox.entries(Selection(status="pending"), 1):
        if clock.now() > deadline:
            raise TimeoutError("The processor did not empty the inbox.")
        time.sleep(0.2)
    with database.read() as connection:
        if connection.scalar(
            select(func.count()).where((events.c.status != "processed") | (events.c.attempts != 1))
        ):
            raise RuntimeError("An event was not processed at its first attempt.")
        return connection.execute(select(func.max(events.c.finished_at))).scalar_one().timestamp()
