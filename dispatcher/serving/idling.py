"""Keeps idle connections for longer than a load balancer does, without letting them crowd out the rest."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from gevent import monkey
from gunicorn.workers.ggevent import GeventWorker

from dispatcher.serving.shutdown import stopping

# Whoever closes first must be the load balancer, or its next request may meet our close and become a 502.
KEPT_SECONDS = 120
MOST_IDLE = 3000
_KEPT_WHILE_STOPPING = 0.5

_PlainSocket = monkey.get_original("socket", "socket")
_client: ContextVar[socket.socket] = ContextVar("client")
# The connections that have not sent a request's whole head, oldest first, and since when.
_idle: dict[socket.socket, float] = {}


class Worker(GeventWorker):  # type: ignore[misc]
    def handle(self, listener: Any, client: socket.socket, address: Any) -> None:
        _client.set(client)
        super().handle(listener, client, address)

    @contextmanager
    def timeout_ctx(self) -> Iterator[None]:
        """gunicorn waits for each request's head inside this. `notify` ends a long wait."""
        if len(_idle) >= MOST_IDLE:
            _hang_up(next(iter(_idle)))
        client = _client.get()
        client.settimeout(None)  # The last request's.
        _idle[client] = time.monotonic()
        try:
            yield
        finally:
            _idle.pop(client, None)

    def notify(self) -> None:
        """gunicorn calls this every second, also while it waits for connections to end."""
        super().notify()
        if not self.alive:
            stopping.set()
        latest = time.monotonic() - (KEPT_SECONDS if self.alive else _KEPT_WHILE_STOPPING)
        for client in list(takewhile(lambda each: _idle[each] < latest, _idle)):
            _hang_up(client)


def _hang_up(client: socket.socket) -> None:
    """A request that has just arrived is still read and served."""
    del _idle[client]
    # Not through gevent, which would end the wait with an error, or a copy, for which no file may be left.
    with suppress(OSError):
        plain = _PlainSocket(fileno=client.fileno())
        try:
            plain.shutdown(socket.SHUT_RD)
        finally:
            plain.detach()
