"""Hookdeck Outpost: its three services in one process, with RabbitMQ, its only self-hosted queue."""

import secrets
from urllib.parse import quote

from bench.rivals.contender import EVENT_TYPE, FIRST_RETRY, REQUEST_TIMEOUT, Event, Rival
from tests.support.brokers import PASSWORD, RabbitMq
from tests.support.processes import Process, free_port


class Outpost(Rival):
    """`binary` is `outpost`, which migrates. `outpost-server` lies beside it."""

    name = "Outpost"

    def start(self) -> None:
        # An emit is answered once a quorum queue has synced it, so Redis need not sync each write.
        # It does need a file: it is the only home of the endpoints and the retries.
        self._make_stores(redis_syncs="everysec")
        self.queue = self.enter_context(RabbitMq(self.folder / "rabbitmq"))
        # It has no setting for its address and listens on all of them, hence a key that nobody knows.
        self.port, self.token = free_port(), secrets.token_hex(32)
        login = f"{self.queue.keys['username']}:{quote(PASSWORD, safe='')}"
        self._configure(
            {
                # By default it reports its use to Hookdeck and its errors to Sentry.
                "DISABLE_TELEMETRY": "true",
                "API_PORT": self.port,
                "API_KEY": self.token,
                "API_JWT_SECRET": secrets.token_hex(32),
                "AES_ENCRYPTION_SECRET": secrets.token_hex(16),
                "POSTGRES_URL": f"{self.database_url}?sslmode=disable",
                "REDIS_HOST": "127.0.0.1",
                "REDIS_PORT": self.redis.port,
                "RABBITMQ_SERVER_URL": f"amqp://{login}@127.0.0.1:{self.queue.port}/a%2Fb",
                "TOPICS": EVENT_TYPE,
                # The signature that the other two make.
                "DESTINATIONS_WEBHOOK_MODE": "standard",
                # The default is one request at a time. This is more than the hanging endpoints can hold.
                "DELIVERY_MAX_CONCURRENCY": 4000,
                "DELIVERY_TIMEOUT_SECONDS": REQUEST_TIMEOUT,
                "RETRY_SCHEDULE": f"{FIRST_RETRY},300,1800",
                # Attempts are stored in batches. The default wait of 10 s would move them out of a step.
                "LOG_BATCH_THRESHOLD_SECONDS": 1,
                "LOG_LEVEL": "error",
            }
        )
        self._run("migrate", "apply", "--yes")
        self._serve(self.binary.with_name("outpost-server"))

    def restart(self) -> None:
        # It does not start on a Redis that has no record of its migrations.
        self._run("migrate", "apply", "--yes")
        super().restart()

    def processes(self) -> dict[str, list[Process]]:
        return super().processes() | {"RabbitMQ": [self.queue.process]}

    def add_endpoint(self, customer: str, url: str) -> None:
        self._call("PUT", f"/api/v1/tenants/{customer}", {})
        destination = {"type": "webhook", "topics": ["*"], "config": {"url": url}}
        self._call("POST", f"/api/v1/tenants/{customer}/destinations", destination)

    def emit(self, event: Event) -> bytes:
        customer, data = event
        body = {"tenant_id": customer, "topic": EVENT_TYPE, "eligible_for_retry": True, "data": data}
        return self._request("/api/v1/publish", body)
