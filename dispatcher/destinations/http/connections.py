"""urllib3's connection on a socket that has passed the egress guard, and a store of the idle ones."""

import socket
import ssl
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from urllib3 import HTTPHeaderDict, HTTPResponse
from urllib3.connection import HTTPConnection, port_by_scheme

from dispatcher.contract.urls import Origin, bracketed
from dispatcher.destinations.interface import IDLE_SECONDS
from dispatcher.destinations.responses import BoundedResponse
from dispatcher.destinations.trust import Identity

_MOST_IDLE = 1000

# With the identity, or two customers on one host would share a connection that one of them authenticated.
Peer = tuple[Origin, Identity | None]


class Connection(HTTPConnection):
    # It must never open a socket of its own, which would not pass the egress guard.
    auto_open = False

    def __init__(self, origin: Origin, guarded: socket.socket) -> None:
        super().__init__(origin.host, origin.port)
        self.sock = guarded
        is_usual_port = origin.port == port_by_scheme[origin.scheme]
        self._authority = bracketed(self.host) + ("" if is_usual_port else f":{origin.port}")

    def urlopen(self, method: str, url: str, body: bytes, headers: dict[str, str], **_: Any) -> HTTPResponse:
        """What requests calls. A pool's `urlopen` would respell the escapes in a customer's URL."""
        response = BoundedResponse(self.sock)
        try:
            # A server may respond, or say why it will not, and close before it has read the body.
            with suppress(ConnectionError, ssl.SSLError):
                self.sock.sendall(self._head(method, url, headers, len(body)) + body)
            response.begin()
        except BaseException:
            response.close()
            self.close()
            raise
        if response.will_close:
            self.close()  # The socket stays open until the response has been read.
        fields = HTTPHeaderDict(response.headers.raw_items())
        return HTTPResponse(
            response, fields, response.status, preload_content=False, original_response=response
        )

    def _head(self, method: str, url: str, headers: dict[str, str], length: int) -> bytes:
        """Kept for the `drain` benchmark: with urllib3's own `request`, it is a tenth slower."""
        fields = {} if "host" in headers else {"Host": self._authority}
        fields |= {"Accept-Encoding": "identity", **headers, "Content-Length": str(length)}
        lines = [f"{method} {url} HTTP/1.1", *map(": ".join, fields.items()), "", ""]
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) - 1:
            raise ValueError("A header has a line break.")
        return head.encode("latin-1")


class IdleConnections:
    """Has one limit for all hosts, so that no customer can use up a worker's files and delay the others.

    urllib3's pools limit only the connections to each host, and never close one for being idle.
    """

    def __init__(self) -> None:
        self._by_peer: dict[Peer, dict[Connection, None]] = {}
        self._oldest_first: OrderedDict[Connection, tuple[Peer, float]] = OrderedDict()

    def take(self, peer: Peer) -> Connection | None:
        """The most recently used one that the server has not closed."""
        while peer in self._by_peer:
            connection = self._remove(next(reversed(self._by_peer[peer])))
            if connection.is_connected:
                return connection
            connection.close()
        return None

    def put(self, peer: Peer, connection: Connection) -> None:
        self._by_peer.setdefault(peer, {})[connection] = None
        self._oldest_first[connection] = (peer, time.monotonic())
        self.close_stale()

    def close_stale(self, idle_seconds: float = IDLE_SECONDS) -> None:
        while self._oldest_first:
            connection, (_, since) = next(iter(self._oldest_first.items()))
            if len(self._oldest_first) <= _MOST_IDLE and time.monotonic() - since < idle_seconds:
                return
            self._remove(connection).close()

    def _remove(self, connection: Connection) -> Connection:
        peer, _ = self._oldest_first.pop(connection)
        del self._by_peer[peer][connection]
        if not self._by_peer[peer]:
            del self._by_peer[peer]
        return connection
