"""Hookdeck Outpost: its three services in one process, with RabbitMQ, its only self-hosted queue."""

import os
import secrets
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from bench.rig import Rig, api_request
from tests.support.api import Api
from tests.support.brokers import PASSWORD, RabbitMq
from tests.support.processes import Process, free_port, is_listening
from tests.support.servers import Redis


class Outpost(ExitStack):
    """Stands in for an `Installation`. `binary` is `outpost`, and `outpost-server` lies beside it."""

    def __init__(self, binary: Path, rig: Rig) -> None:
        super().__init__()
        # It has no setting for its address and listens on all of them, hence a key that nobody knows.
        self.port, self.key = free_port(), secrets.token_hex(32)
        try:
            self._start(binary, rig, rig.new_folder())
        except BaseException:
            self.close()
            raise

    def _start(self, binary: Path, rig: Rig, folder: Path) -> None:
        self.database_url = self.enter_context(rig.database())
        # An emit is acknowledged once a quorum queue has synced it, so Redis need not sync each write.
        # It does need a file: it is the only home of the endpoints and the retries.
        redis = self.enter_context(Redis(folder, "--appendonly", "yes", "--appendfsync", "everysec"))
        queue = self.enter_context(RabbitMq(folder / "rabbitmq"))
        login = f"{queue.keys['username']}:{quote(PASSWORD, safe='')}"
        # Nothing else is inherited, so no proxy, collector or error tracker of the user's is picked up.
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            # By default it reports its use to Hookdeck and its errors to Sentry.
            "DISABLE_TELEMETRY": "true",
            "API_PORT": str(self.port),
            "API_KEY": self.key,
            "API_JWT_SECRET": secrets.token_hex(32),
            "AES_ENCRYPTION_SECRET": secrets.token_hex(16),
            "POSTGRES_URL": f"{self.database_url}?sslmode=disable",
            "REDIS_HOST": "127.0.0.1",
            "REDIS_PORT": str(redis.port),
            "RABBITMQ_SERVER_URL": f"amqp://{login}@127.0.0.1:{queue.port}/a%2Fb",
            "TOPICS": "invoice.paid",
            # Our signature, timeout and first retry.
            "DESTINATIONS_WEBHOOK_MODE": "standard",
            "DELIVERY_TIMEOUT_SECONDS": "15",
            "RETRY_SCHEDULE": "5,300,1800",
            # The default for each is one at a time.
            "DELIVERY_MAX_CONCURRENCY": "4000",
            "LOG_MAX_CONCURRENCY": "100",
            # Attempts are stored in batches. The default wait of 10 s would move them out of a step.
            "LOG_BATCH_THRESHOLD_SECONDS": "1",
            "LOG_LEVEL": "error",
        }
        migrating = [binary, "migrate", "apply", "--yes"]
        subprocess.run(migrating, env=env, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        command = [binary.with_name("outpost-server")]
        server = self.enter_context(Process(command, folder / "server.log", env=env, cwd=folder))
        server.wait_until(lambda: is_listening(self.port))
        self.parts = {
            "its processes": [server],
            "PostgreSQL": [rig.postgres.process],
            "its queues": [redis.process, queue.process],
        }

    def add_endpoints(self, urls: Sequence[str]) -> None:
        api = Api(f"http://127.0.0.1:{self.port}/api/v1", self.key)
        for n, url in enumerate(urls):
            api.call("PUT", f"/tenants/c{n}", {})
            destination = {"type": "webhook", "topics": ["*"], "config": {"url": url}}
            api.post(f"/tenants/c{n}/destinations", destination)

    def emit_request(self, customer: str, data: object) -> bytes:
        body = {"tenant_id": customer, "topic": "invoice.paid", "eligible_for_retry": True, "data": data}
        return api_request("/api/v1/publish", body, self.key)
