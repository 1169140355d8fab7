"""One checkout's processes. They are driven through the API and the commands, so any checkout will do."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from bench import load, seed
from bench.rig import Rig, add_endpoints, api_request, event
from dispatcher.db.database import Database
from tests.support.api import Api
from tests.support.processes import DISPATCHER, Process, environment, free_port, is_listening
from tests.support.servers import Redis
from tests.support.stack import SECRET_KEY
from tests.support.waiting import wait_for


class Checkout(ExitStack):
    """Runs the `dispatcher` command of the checkout at `path`. `settings` are environment variables."""

    def __init__(self, path: Path, rig: Rig, **settings: object) -> None:
        super().__init__()
        self.rig, self.folder, self.port = rig, rig.new_folder(), free_port()
        self.env = environment(PORT=self.port, **settings)
        # Python looks here before it looks at the package that is installed.
        self.env["PYTHONPATH"] += f"{os.pathsep}{path}"

    def cli(self, *arguments: str, input: str = "") -> str:
        command = [*DISPATCHER, *arguments]
        ran = subprocess.run(
            command, input=input, env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        if ran.returncode:
            raise RuntimeError(f"`dispatcher {arguments[0]}` failed:\n{ran.stderr}")
        return ran.stdout

    def spawn(self, name: str, *arguments: str, **settings: str) -> Process:
        log, env = self.folder / f"{name}.log", self.env | settings
        return self.enter_context(Process([*DISPATCHER, *arguments], log, env=env, cwd=self.folder))


class Installation(Checkout):
    """`web` and workers with the default settings, on a database and a Redis of their own.

    DATABASE_URL among `settings` names another database. DISPATCHER_API_KEY is never set, since it would
    spare a request the look-up of its key. `api` has a stored admin key, and `key` is a stored emit key.
    """

    def __init__(self, path: Path, rig: Rig, workers: int = 2, **settings: object) -> None:
        super().__init__(path, rig, **settings)
        self.url, self._worker_count = f"http://127.0.0.1:{self.port}", workers

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self) -> None:
        self.database_url = self.env.get("DATABASE_URL") or self.enter_context(self.rig.database())
        self.redis = self.enter_context(Redis(self.folder))
        self.env |= {
            "DATABASE_URL": self.database_url,
            "REDIS_URL": self._redis_url(),
            "DISPATCHER_SECRET_KEY": SECRET_KEY,
            "DISPATCHER_ALLOWED_NETWORKS": "127.0.0.0/8",
            "DISPATCHER_CA_BUNDLE": str(self.rig.folder / "ca.pem"),
        }
        self.cli("migrate")
        self.web = self.spawn("web", "web")
        self.workers = [self.spawn(f"worker{n}", "worker") for n in range(self._worker_count)]
        self.api = Api(self.url, self.cli("keys", "create", "bench-admin", "--scope", "admin").strip())
        self.web.wait_until(lambda: is_listening(self.port))
        for worker in self.workers:
            worker.wait_until(lambda worker=worker: "worker_started" in worker.output)
        self.key = self.api.post("/v1/keys", {"name": "bench", "scope": "emit"})["key"]
        self.parts = {
            "its processes": [self.web, *self.workers],
            "PostgreSQL": [self.rig.postgres.process],
            "its queues": [self.redis.process],
        }

    def _redis_url(self) -> str:
        return self.redis.url

    def add_web(self) -> int:
        """Starts another `web`, and returns its port."""
        port = free_port()
        self.spawn(f"web{port}", "web", PORT=str(port)).wait_until(lambda: is_listening(port))
        return port

    def add_endpoints(self, urls: Sequence[str], prefix: str = "c", **options: object) -> None:
        add_endpoints(self.port, urls, prefix, self.api.key, **options)

    def emit_request(self, customer: str, data: object) -> bytes:
        return api_request("/v1/events", event(customer, data), self.key)

    def batch_requests(self, count: int, customers: int, size: int = 500) -> list[bytes]:
        events = [event(f"c{n % customers}") for n in range(count)]
        batches = (events[start : start + size] for start in range(0, count, size))
        return [api_request("/v1/events/batch", {"events": batch}, self.key) for batch in batches]

    def emit_many(self, count: int, customers: int) -> None:
        load.flat_out(self.port, self.batch_requests(count, customers), 2)

    def seed(self, count: int, customers: int, status: str, failed_in_101: int = 0) -> None:
        with closing(Database(self.database_url)) as database:
            seed.log(database, range(count), "c", customers, status, failed_in_101)

    def wait_until_idle(self, **filters: str) -> None:
        wait_for(lambda: not self.api.get("/v1/deliveries", status="pending", limit=1, **filters)["data"])

    @contextmanager
    def workers_stopped(self) -> Iterator[None]:
        """Quicker than `dispatcher pause` and `resume`, which take a second each to start."""
        for worker in self.workers:
            worker.send(signal.SIGSTOP)
        yield
        for worker in self.workers:
            worker.send(signal.SIGCONT)
