"""What the comparison needs of a product."""

import json
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar, Self

import requests

from bench import load
from bench.rig import Rig
from tests.support.processes import Process, is_listening
from tests.support.servers import Redis

EVENT_TYPE = "invoice.paid"
# The same for all, since these decide how many requests hang at once and how long a retry waits.
REQUEST_TIMEOUT = 15
FIRST_RETRY = 5

# A customer and the data for it.
Event = tuple[str, Mapping[str, object]]


class Contender(ExitStack, ABC):
    """One installation, on a new database in the rig's PostgreSQL and a Redis of its own."""

    name: ClassVar[str]
    has_batches: ClassVar[bool] = False

    port: int
    token: str
    database_url: str
    redis: Redis
    # The product's own, without the servers that it stands on.
    programs: list[Process]

    def __init__(self, rig: Rig) -> None:
        super().__init__()
        self.rig = rig

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def add_endpoint(self, customer: str, url: str) -> None: ...

    @abstractmethod
    def emit(self, event: Event) -> bytes:
        """The whole HTTP request."""

    def emit_batch(self, events: Sequence[Event]) -> bytes:
        raise NotImplementedError(f"{self.name} takes one event a request.")

    def processes(self) -> dict[str, list[Process]]:
        return {
            "itself": self.programs,
            "PostgreSQL": [self.rig.postgres.process],
            "Redis": [self.redis.process],
        }

    def restart(self) -> None:
        for program in self.programs:
            program.kill()
            program.start()
        self._wait_until_listening()

    def _wait_until_listening(self) -> None:
        self.programs[0].wait_until(lambda: is_listening(self.port))

    def _request(self, path: str, body: object) -> bytes:
        return load.post(path, json.dumps(body).encode(), {"Authorization": f"Bearer {self.token}"})

    def _call(self, method: str, path: str, body: object) -> None:
        with requests.Session() as session:
            session.trust_env = False
            answer = session.request(
                method,
                f"http://127.0.0.1:{self.port}{path}",
                json=body,
                headers={"Authorization": f"Bearer {self.token}"},
                timeout=60,
            )
        if not answer.ok:
            raise RuntimeError(f"{self.name} refused {method} {path}: {answer.status_code} {answer.text}")


class Rival(Contender):
    """Runs from a binary that the user has built."""

    def __init__(self, rig: Rig, binary: Path) -> None:
        super().__init__(rig)
        self.binary, self.folder = binary, rig.new_folder()
        # Nothing else is inherited, so no proxy, collector or error tracker of the user's is picked up.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}

    def _make_stores(self, redis_syncs: str) -> None:
        self.database_url = self.rig.postgres.create_database()
        name = self.database_url.rpartition("/")[2]
        self.callback(self.rig.postgres.execute, f"DROP DATABASE {name} WITH (FORCE)")
        self.redis = self.enter_context(
            Redis(self.folder, "--appendonly", "yes", "--appendfsync", redis_syncs)
        )

    def _configure(self, settings: Mapping[str, object]) -> None:
        self.env |= {name: str(value) for name, value in settings.items()}

    def _run(self, *arguments: str) -> str:
        ran = subprocess.run(
            [self.binary, *arguments], env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        if ran.returncode:
            raise RuntimeError(f"{self.name}'s `{' '.join(arguments)}` failed:\n{ran.stdout}{ran.stderr}")
        return ran.stdout

    def _serve(self, binary: Path) -> None:
        server = Process([binary], self.folder / "server.log", env=self.env, cwd=self.folder)
        self.programs = [self.enter_context(server)]
        self._wait_until_listening()
