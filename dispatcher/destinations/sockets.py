"""The one way to a socket at an address that a customer chose: past the guard, and through any proxy."""

import base64
import errno
import http.client
import socket
from typing import Protocol
from urllib.parse import unquote_to_bytes, urlsplit

from dispatcher.common.errors import Unavailable
from dispatcher.common.settings import Settings
from dispatcher.contract.urls import Origin, bracketed
from dispatcher.destinations import egress
from dispatcher.destinations.failures import DeniedByProxy
from dispatcher.destinations.responses import BoundedResponse

_SECONDS_BEFORE_NEXT_ADDRESS = 3


class Progress(Protocol):
    # What a timeout would be said to have interrupted.
    stage: str


def connect(origin: Origin, settings: Settings, progress: Progress) -> socket.socket:
    """The caller sets the deadline."""
    progress.stage = "resolving"
    *earlier, last = egress.addresses_for(origin, settings)
    progress.stage = "connecting"
    for address in earlier:
        try:
            connection = _connect(address, origin.port, settings, _SECONDS_BEFORE_NEXT_ADDRESS)
            break
        except OSError:
            continue
    else:
        connection = _connect(last, origin.port, settings, None)
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    progress.stage = "securing"
    return connection


def _connect(address: str, port: int, settings: Settings, timeout: float | None) -> socket.socket:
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
        patience = min(_SECONDS_BEFORE_NEXT_ADDRESS, settings.request_timeout / 2)
        connection = socket.create_connection((proxy.hostname, proxy.port or 80), patience)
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
