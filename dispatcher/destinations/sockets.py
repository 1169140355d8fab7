"""The one way to a socket at an address that a customer chose: the egress guard, any proxy, then TLS."""

import base64
import errno
import http.client
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes, urlsplit

import gevent

from dispatcher.common.errors import Unavailable
from dispatcher.common.settings import Settings
from dispatcher.contract.urls import Origin, bracketed, has_tls
from dispatcher.destinations import egress, failures, resolver
from dispatcher.destinations.failures import DeniedByProxy, Failure
from dispatcher.destinations.responses import BoundedResponse
from dispatcher.destinations.trust import Contexts, Identity

# What connecting, writing and reading can raise. `Dialer.explain` has a sentence for each.
NETWORK_ERRORS = (gevent.Timeout, egress.Blocked, OSError, http.client.HTTPException)
_SECONDS_BEFORE_NEXT_ADDRESS = 3


@dataclass(slots=True)
class Dialer:
    """Connects for one endpoint. It notes the `host` and `stage` that a failure would interrupt."""

    settings: Settings
    contexts: Contexts
    identity: Identity | None
    host: str = ""
    stage: str = "waiting"

    def connect(self, origin: Origin) -> socket.socket:
        """The caller sets the deadline, with `gevent.Timeout`."""
        settings = self.settings
        self.host, self.stage = origin.host, "resolving"
        # Resolved once, so that DNS cannot give the guard one address and the connection another.
        resolved = resolver.resolve(origin.host)
        addresses = egress.permitted(origin.scheme, resolved, settings.allowed_networks, settings.allow_http)
        self.stage = "connecting"
        connection = _connect_to_any(addresses, origin.port, settings)
        try:
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if has_tls(origin.scheme):
                self.stage = "securing"
                connection = self.contexts.get(self.identity).wrap_socket(
                    connection, server_hostname=origin.host.rstrip("."), do_handshake_on_connect=False
                )
                connection.do_handshake()
        except BaseException:
            connection.close()
            raise
        self.stage = "waiting"
        return connection

    def explain(self, error: BaseException) -> Failure:
        """Raises Unavailable if the cause is on our side."""
        if isinstance(error, gevent.Timeout):
            return failures.of_timeout(self.stage, self.host, self.settings.request_timeout)
        return failures.of_error(error, self.host, has_certificate=bool(self.identity and self.identity.key))


def _connect_to_any(addresses: Sequence[str], port: int, settings: Settings) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return _connect_to(address, port, settings, _SECONDS_BEFORE_NEXT_ADDRESS)
    return _connect_to(addresses[-1], port, settings, None)


def _connect_to(address: str, port: int, settings: Settings, timeout: float | None) -> socket.socket:
    if settings.egress_proxy:
        return _tunnel(address, port, settings, timeout)
    connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.settimeout(timeout)
        connection.connect((address, port))
    except BaseException:
        connection.close()
        raise
    return connection


def _tunnel(address: str, port: int, settings: Settings, timeout: float | None) -> socket.socket:
    """The proxy is given the address that was checked, never the name."""
    proxy = urlsplit(settings.egress_proxy or "")
    authority = f"{bracketed(address)}:{port}"
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    if proxy.username:
        token = base64.b64encode(unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")).decode()
        lines.append(f"Proxy-Authorization: Basic {token}")
    try:
        connect_timeout = min(_SECONDS_BEFORE_NEXT_ADDRESS, settings.request_timeout / 2)
        connection = socket.create_connection((proxy.hostname, proxy.port or 80), connect_timeout)
    except OSError as error:
        raise Unavailable(f"The egress proxy cannot be reached: {error}.") from None
    try:
        connection.settimeout(timeout)
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        with BoundedResponse(connection, method="CONNECT") as response:
            try:
                response.begin()
            except (ConnectionError, http.client.HTTPException):
                raise Unavailable("The egress proxy hung up, or does not speak HTTP.") from None
        # Only a challenge is about our credentials. Smokescreen denies a destination with a bare 407.
        if response.status == 407 and "proxy-authenticate" in response.headers:
            raise Unavailable("The egress proxy refused our credentials.")
        if response.status in (403, 407):
            raise DeniedByProxy(response.headers.get("x-smokescreen-error") or response.reason)
        if response.status != 200:
            raise OSError(errno.EHOSTUNREACH, "the proxy could not connect")
    except BaseException:
        connection.close()
        raise
    return connection
