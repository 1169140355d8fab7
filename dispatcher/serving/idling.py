"""Connections that wait for a request's head: the idle ones, and those that have sent part of one.

Idle ones are kept for longer than a load balancer keeps them, and neither kind can crowd out the rest.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

import gevent.socket
from gevent import monkey
from gunicorn.http.errors import LimitRequestHeaders
from gunicorn.workers.ggevent import GeventWorker

from dispatcher.common import pacing
from dispatcher.serving.shutdown import stopping

# Whoever closes first must be the load balancer, or its next request may meet our close and become a 502.
KEPT_SECONDS = 120
MOST_IDLE = 3000
_KEPT_WHILE_STOPPING = 0.5
HEAD_BYTES, HEAD_SECONDS, MOST_UNFINISHED_HEADS = 32 << 10, 10, 500

_PlainSocket = monkey.get_original("socket", "socket")
_client: ContextVar["_Client"] = ContextVar("client")
# The connections that have not sent a request's whole head, oldest first, and since when.
_idle: dict["_Client", float] = {}
# The same for those of them that have sent a part.
_unfinished: dict["_Client", float] = {}


class _Client(gevent.socket.socket):
    """gunicorn would keep 800 kB of each head, and read all of it again after every packet."""

    # None while it is not sending a head.
    head_bytes: int | None = None

    def recv(self, *arguments: Any) -> bytes:
        if self.head_bytes is None:
            return super().recv(*arguments)
        if self.head_bytes >= HEAD_BYTES:
            raise LimitRequestHeaders("too large")
        if self.head_bytes:
            _unfinished.setdefault(self, time.monotonic())
            if len(_unfinished) > MOST_UNFINISHED_HEADS:
                _hang_up(next(iter(_unfinished)))
            pacing.yield_in_order("heads")
        data = super().recv(*arguments)
        self.head_bytes += len(data)
        return data


class Worker(GeventWorker):  # type: ignore[misc]
    def handle(self, listener: Any, accepted: socket.socket, address: Any) -> None:
        client = _Client(accepted.family, accepted.type, accepted.proto, accepted.detach())
        _client.set(client)
        super().handle(listener, client, address)

    @contextmanager
    def timeout_ctx(self) -> Iterator[None]:
        """gunicorn waits for each request's head inside this. `notify` ends a long wait."""
        if len(_idle) >= MOST_IDLE:
            _hang_up(next(iter(_idle)))
        client = _client.get()
        client.settimeout(None)  # The last request's.
        _idle[client], client.head_bytes = time.monotonic(), 0
        try:
            yield
        finally:
            client.head_bytes = None
            _idle.pop(client, None)
            _unfinished.pop(client, None)

    def notify(self) -> None:
        """gunicorn calls this every second, also while it waits for connections to end."""
        super().notify()
        if not self.alive:
            stopping.set()
        _hang_up_older(_idle, KEPT_SECONDS if self.alive else _KEPT_WHILE_STOPPING)
        _hang_up_older(_unfinished, HEAD_SECONDS)


def _hang_up_older(waiting: dict[_Client, float], seconds: float) -> None:
    latest = time.monotonic() - seconds
    for client in list(takewhile(lambda each: waiting[each] < latest, waiting)):
        _hang_up(client)


def _hang_up(client: _Client) -> None:
    """A request that has just arrived is still read and served."""
    _idle.pop(client, None)
    _unfinished.pop(client, None)
    # Not through gevent, which would end the wait with an error, or a copy, for which no file may be left.
    with suppress(OSError):
        plain = _PlainSocket(fileno=client.fileno())
        try:
            plain.shutdown(socket.SHUT_RD)
        finally:
            plain.detach()
