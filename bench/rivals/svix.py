"""Svix's open server: the API and the worker in one process, which uses every core."""

import secrets

from bench.rivals.contender import EVENT_TYPE, FIRST_RETRY, REQUEST_TIMEOUT, Event, Rival
from tests.support.processes import free_port


class Svix(Rival):
    name = "Svix"

    def start(self) -> None:
        # It commits the message, but only the task in Redis gets it sent, so that must be synced too.
        self._make_stores(redis_syncs="always")
        self.port = free_port()
        # Traces, Sentry and operational webhooks are off while they have no address.
        self._configure(
            {
                "SVIX_LISTEN_ADDRESS": f"127.0.0.1:{self.port}",
                "SVIX_JWT_SECRET": secrets.token_hex(32),
                "SVIX_DB_DSN": f"{self.database_url}?sslmode=disable",
                # On two cores the default of 100 took more memory, disk and CPU in PostgreSQL.
                "SVIX_DB_POOL_MAX_SIZE": 20,
                "SVIX_REDIS_DSN": self.redis.url,
                "SVIX_QUEUE_TYPE": "redis",
                # Advised for a single process, and saves it trips to Redis.
                "SVIX_CACHE_TYPE": "memory",
                # No limit. Hanging endpoints would fill the default 500 and hold up the rest.
                "SVIX_WORKER_MAX_TASKS": 0,
                "SVIX_WORKER_REQUEST_TIMEOUT": REQUEST_TIMEOUT,
                "SVIX_RETRY_SCHEDULE": [FIRST_RETRY, 300, 1800],
                "SVIX_WHITELIST_SUBNETS": "[127.0.0.1/32]",
                "SVIX_ENVIRONMENT": "prod",
                # Its own setting goes no lower than `info`, which logs each request.
                "RUST_LOG": "error",
            }
        )
        self._run("migrate")
        self.token = self._run("jwt", "generate").split()[-1]
        self._serve(self.binary)

    def add_endpoint(self, customer: str, url: str) -> None:
        self._call("POST", "/api/v1/app", {"name": customer, "uid": customer})
        self._call("POST", f"/api/v1/app/{customer}/endpoint", {"url": url})

    def emit(self, event: Event) -> bytes:
        customer, data = event
        # Spares it echoing the payload.
        path = f"/api/v1/app/{customer}/msg?with_content=false"
        return self._request(path, {"eventType": EVENT_TYPE, "payload": data})
