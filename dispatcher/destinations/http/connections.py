"""urllib3 connections that pass the egress guard, and one bounded store of idle ones for all hosts."""

import select
import socket
import ssl
import time
from collections import OrderedDict
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gevent import monkey
from urllib3 import HTTPConnectionPool, HTTPHeaderDict, HTTPResponse, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

from dispatcher.common.settings import Settings
from dispatcher.contract.urls import Origin, Target, bracketed
from dispatcher.destinations import sockets
from dispatcher.destinations.interface import IDLE_SECONDS
from dispatcher.destinations.responses import BoundedResponse
from dispatcher.destinations.trust import Contexts, Identity

# gevent's own poll goes through the event loop, even with no timeout.
_system_poll = monkey.get_original("select", "poll")

_MOST_IDLE = 1000

# With the identity, or two customers on one host would share a connection that one of them authenticated.
Peer = tuple[Origin, Identity | None]


class IdleConnections:
    def __init__(self) -> None:
        self._by_peer: dict[Peer, dict[HTTPConnection, None]] = {}
        self._oldest_first: OrderedDict[HTTPConnection, tuple[Peer, float]] = OrderedDict()

    def take(self, peer: Peer) -> HTTPConnection | None:
        if peer not in self._by_peer:
            return None
        return self._remove(next(reversed(self._by_peer[peer])))

    def put(self, peer: Peer, connection: HTTPConnection) -> None:
        self._by_peer.setdefault(peer, {})[connection] = None
        self._oldest_first[connection] = (peer, time.monotonic())
        self.close_stale()

    def close_stale(self, idle_seconds: float = IDLE_SECONDS) -> None:
        while self._oldest_first:
            connection, (_, since) = next(iter(self._oldest_first.items()))
            if len(self._oldest_first) <= _MOST_IDLE and time.monotonic() - since < idle_seconds:
                return
            self._remove(connection).close()

    def _remove(self, connection: HTTPConnection) -> HTTPConnection:
        peer, _ = self._oldest_first.pop(connection)
        del self._by_peer[peer][connection]
        if not self._by_peer[peer]:
            del self._by_peer[peer]
        return connection


@dataclass(slots=True)
class Exchange:
    """One attempt's dealings with the layers that requests gives no way to pass arguments to."""

    target: Target
    peer: Peer
    settings: Settings
    idle: IdleConnections
    may_reuse: bool = True
    trusts_public: bool = True
    reused: bool = False
    stage: str = "waiting"


exchange: ContextVar[Exchange] = ContextVar("exchange")


class _Guarded(HTTPConnection):
    """Writes each request in one piece: the usual way, a line at a time, costs a tenth of a worker."""

    is_broken = False

    def _new_conn(self) -> socket.socket:
        current = exchange.get()
        return sockets.connect(current.target.origin, current.settings, current)

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **_options: Any) -> None:
        if self.sock is None:
            self.connect()
        current = exchange.get()
        current.stage = "waiting"
        # Not `url`, whose escapes urllib3 has respelt.
        lines = [f"{method} {current.target.path} HTTP/1.1"]
        if "host" not in headers:
            lines.append(f"Host: {self._authority}")
        lines += ["Accept-Encoding: identity", *map(": ".join, headers.items()), "", ""]
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) - 1:
            raise ValueError("A header has a line break.")
        try:
            self.sock.sendall(head.encode("latin-1") + body)
        except (ConnectionError, ssl.SSLError):
            # A server may answer, or say why it will not, and close before it has read the body.
            self.is_broken = True

    def getresponse(self) -> HTTPResponse:  # type: ignore[override]
        response = BoundedResponse(self.sock)
        try:
            response.begin()
        except BaseException:
            response.close()
            raise
        if response.will_close:
            self.close()  # The socket stays open until the answer has been read.
        fields = HTTPHeaderDict(response.headers.raw_items())
        return HTTPResponse(
            response, fields, response.status, preload_content=False, original_response=response
        )

    @cached_property
    def _authority(self) -> str:
        host = bracketed(self.host)
        return host if self.port == self.default_port else f"{host}:{self.port}"


class _GuardedTls(_Guarded, HTTPSConnection):
    pass


class Pool(HTTPConnectionPool):
    """Keeps no connections of its own."""

    ConnectionCls = _Guarded

    def _get_conn(self, timeout: float | None = None) -> Any:
        current = exchange.get()
        while current.may_reuse and (connection := current.idle.take(current.peer)):
            if _is_silent(connection):
                current.reused = True
                return connection
            connection.close()
        return self._new_conn()

    def _put_conn(self, conn: Any) -> None:
        if conn is not None and conn.is_broken:
            conn.close()
        elif conn is not None and conn.sock is not None:
            current = exchange.get()
            current.idle.put(current.peer, conn)


class TlsPool(Pool, HTTPSConnectionPool):
    ConnectionCls = _GuardedTls

    def __init__(self, host: str, port: int, contexts: Contexts) -> None:
        super().__init__(host, port)
        self._contexts = contexts

    def _new_conn(self) -> Any:
        current, connection = exchange.get(), super()._new_conn()
        connection.ssl_context = self._contexts.get(current.peer[1], current.trusts_public)
        return connection


def _is_silent(connection: HTTPConnection) -> bool:
    """An idle connection with something to read has been closed, or holds an answer to nothing."""
    poller = _system_poll()
    poller.register(connection.sock, select.POLLIN)
    return not poller.poll(0)
