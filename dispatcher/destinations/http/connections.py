"""urllib3 connections that pass the egress guard, and one bounded store of idle ones for all hosts."""

import base64
import errno
import http.client
import select
import socket
import ssl
import time
from collections import OrderedDict
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from gevent import monkey
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

from dispatcher.base.errors import Unavailable
from dispatcher.base.settings import Settings
from dispatcher.contract.urls import Origin, Target
from dispatcher.destinations import egress
from dispatcher.destinations.http.failures import CERTIFICATE_REQUIRED, DeniedByProxy
from dispatcher.destinations.http.responses import BoundedResponse

# gevent's own poll goes through the event loop, even with no timeout.
_system_poll = monkey.get_original("select", "poll")

_MOST_IDLE = 1000
_IDLE_SECONDS = 30
_SECONDS_BEFORE_NEXT_ADDRESS = 3


class IdleConnections:
    def __init__(self) -> None:
        self._by_origin: dict[Origin, dict[HTTPConnection, None]] = {}
        self._oldest_first: OrderedDict[HTTPConnection, tuple[Origin, float]] = OrderedDict()

    def take(self, origin: Origin) -> HTTPConnection | None:
        if origin not in self._by_origin:
            return None
        return self._remove(next(reversed(self._by_origin[origin])))

    def put(self, origin: Origin, connection: HTTPConnection) -> None:
        self._by_origin.setdefault(origin, {})[connection] = None
        self._oldest_first[connection] = (origin, time.monotonic())
        self.close_stale()

    def close_stale(self) -> None:
        while self._oldest_first:
            connection, (_, since) = next(iter(self._oldest_first.items()))
            if len(self._oldest_first) <= _MOST_IDLE and time.monotonic() - since < _IDLE_SECONDS:
                return
            self._remove(connection).close()

    def _remove(self, connection: HTTPConnection) -> HTTPConnection:
        origin, _ = self._oldest_first.pop(connection)
        del self._by_origin[origin][connection]
        if not self._by_origin[origin]:
            del self._by_origin[origin]
        return connection


@dataclass(slots=True)
class Exchange:
    """One attempt's dealings with the layers that requests gives no way to pass arguments to."""

    target: Target
    settings: Settings
    idle: IdleConnections
    may_reuse: bool = True
    reused: bool = False
    stage: str = "waiting"


exchange: ContextVar[Exchange] = ContextVar("exchange")


class _Guarded(HTTPConnection):
    response_class = BoundedResponse
    is_broken = False

    def _new_conn(self) -> socket.socket:
        current = exchange.get()
        origin, proxy = current.target.origin, current.settings.egress_proxy
        current.stage = "resolving"
        *earlier, last = egress.addresses_for(origin, current.settings)
        current.stage = "connecting"
        for address in earlier:
            try:
                connection = _connect(address, origin.port, proxy, _SECONDS_BEFORE_NEXT_ADDRESS)
                break
            except OSError:
                continue
        else:
            connection = _connect(last, origin.port, proxy, None)
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        current.stage = "securing"
        return connection

    def request(self, method: str, url: str, *arguments: Any, **options: Any) -> None:
        if self.sock is None:
            self.connect()
        current = exchange.get()
        current.stage = "waiting"
        self._outgoing: list[bytes] = []
        # Not `url`, whose escapes urllib3 has respelt.
        super().request(method, current.target.path, *arguments, **options)
        message, self._outgoing = b"".join(self._outgoing), []
        try:
            self.sock.sendall(message)
        except (ConnectionError, ssl.SSLError):
            # A server may answer, or say why it will not, and close before it has read the body.
            self.is_broken = True

    def send(self, data: Any) -> None:
        """Gathers the head and the body, so that they cost one system call and one packet."""
        self._outgoing.append(data)


class TlsSocket(ssl.SSLSocket):
    def do_handshake(self, *arguments: Any) -> None:
        try:
            super().do_handshake(*arguments)
        except ssl.SSLError as error:
            # Before TLS 1.3, one alert means both "no cipher in common" and "no certificate from you".
            if (getattr(error, "reason", None) or "").endswith("ALERT_HANDSHAKE_FAILURE") and self.cipher():
                error.reason = CERTIFICATE_REQUIRED
            raise


class _GuardedTls(_Guarded, HTTPSConnection):
    pass


class Pool(HTTPConnectionPool):
    """Keeps no connections of its own."""

    ConnectionCls = _Guarded

    def _get_conn(self, timeout: float | None = None) -> Any:
        current = exchange.get()
        while current.may_reuse and (connection := current.idle.take(current.target.origin)):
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
            current.idle.put(current.target.origin, conn)


class TlsPool(Pool, HTTPSConnectionPool):
    ConnectionCls = _GuardedTls


def _is_silent(connection: HTTPConnection) -> bool:
    """An idle connection with something to read has been closed, or holds an answer to nothing."""
    poller = _system_poll()
    poller.register(connection.sock, select.POLLIN)
    return not poller.poll(0)


def _connect(address: str, port: int, proxy: str | None, timeout: float | None) -> socket.socket:
    if proxy:
        return _tunnel(address, port, proxy, timeout)
    connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.settimeout(timeout)
        connection.connect((address, port))
    except BaseException:
        connection.close()
        raise
    return connection


def _tunnel(address: str, port: int, proxy_url: str, timeout: float | None) -> socket.socket:
    """The proxy is given the address that was checked, never the name."""
    proxy = urlsplit(proxy_url)
    authority = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    if proxy.username:
        token = base64.b64encode(unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")).decode()
        lines.append(f"Proxy-Authorization: Basic {token}")
    try:
        patience = min(_SECONDS_BEFORE_NEXT_ADDRESS, exchange.get().settings.request_timeout / 2)
        connection = socket.create_connection((proxy.hostname, proxy.port or 80), patience)
    except OSError as error:
        raise Unavailable(f"The egress proxy cannot be reached: {error}.") from None
    try:
        connection.settimeout(timeout)
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        with BoundedResponse(connection, method="CONNECT") as answer:
            try:
                answer.begin()
            except (ConnectionError, http.client.HTTPException):
                raise Unavailable("The egress proxy hung up, or does not speak HTTP.") from None
        # Only a challenge is about our credentials. Smokescreen denies a destination with a bare 407.
        if answer.status == 407 and "proxy-authenticate" in answer.headers:
            raise Unavailable("The egress proxy refused our credentials.")
        if answer.status in (403, 407):
            raise DeniedByProxy(answer.headers.get("x-smokescreen-error") or answer.reason)
        if answer.status != 200:
            raise OSError(errno.EHOSTUNREACH, "the proxy could not connect")
    except BaseException:
        connection.close()
        raise
    return connection
