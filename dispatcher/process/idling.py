"""Keeps idle connections for longer than a load balancer does, without letting them crowd out the rest."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from gunicorn.workers.ggevent import GeventWorker

# Whoever closes first must be the load balancer, or its next request may meet our close and become a 502.
KEPT_SECONDS = 120
MOST_IDLE = 3000
_KEPT_WHILE_STOPPING = 0.5

_client: ContextVar[socket.socket] = ContextVar("client")
# The connections that have not sent a request's whole head, oldest first, and since when.
_idle: dict[socket.socket, float] = {}


class Worker(GeventWorker):  # type: ignore[misc]
    def handle(self, listener: Any, client: socket.socket, address: Any) -> None:
        _client.set(client)
        super().handle(listener, client, address)

    @contextmanager
    def timeout_ctx(self) -> Iterator[None]:
        """gunicorn waits for each request's head inside this."""
        if len(_idle) >= MOST_IDLE:
            _hang_up(next(iter(_idle)))
        _idle[_client.get()] = time.monotonic()
        try:
            with super().timeout_ctx():
                yield
        finally:
            _idle.pop(_client.get(), None)

    def notify(self) -> None:
        """gunicorn calls this every second, also while it waits for connections to end."""
        super().notify()
        if not self.alive:
            latest = time.monotonic() - _KEPT_WHILE_STOPPING
            for client in [each for each, since in _idle.items() if since < latest]:
                _hang_up(client)


def _hang_up(client: socket.socket) -> None:
    """A request that has just arrived is still read and answered."""
    del _idle[client]
    with suppress(OSError):
        client.shutdown(socket.SHUT_RD)
