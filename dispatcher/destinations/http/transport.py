"""Sends one request under one deadline, from the DNS look-up to the last byte."""

import ssl
from functools import lru_cache
from typing import Any, NamedTuple

import certifi
import gevent
import requests
import urllib3
from requests.adapters import HTTPAdapter

from dispatcher.base.errors import Misconfigured
from dispatcher.base.settings import Settings
from dispatcher.contract.urls import Origin
from dispatcher.destinations.egress import Blocked
from dispatcher.destinations.http import failures, responses
from dispatcher.destinations.http.connections import (
    Exchange,
    IdleConnections,
    Pool,
    TlsPool,
    TlsSocket,
    exchange,
)
from dispatcher.destinations.http.failures import Failure
from dispatcher.destinations.http.request import Request

_NETWORK_ERRORS = (Blocked, OSError, urllib3.exceptions.HTTPError)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str
    truncated: bool


class _Adapter(HTTPAdapter):
    """Used without a Session: no shared cookies, no .netrc, no proxy variables and no redirects."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__()
        self._tls = tls
        self._pool_for = lru_cache(maxsize=2000)(self._new_pool)

    def _new_pool(self, origin: Origin) -> Pool:
        if origin.scheme == "https":
            return TlsPool(origin.host, origin.port, ssl_context=self._tls)
        return Pool(origin.host, origin.port)

    def get_connection_with_tls_context(self, *_arguments: Any, **_options: Any) -> Pool:
        return self._pool_for(exchange.get().target.origin)

    def cert_verify(self, *_arguments: Any, **_options: Any) -> None:
        """The shared context verifies. The default would load the CA bundle for each connection."""

    def request_url(self, *_arguments: Any, **_options: Any) -> str:
        return "/"  # The connection writes the target itself, exactly as the customer spelt it.

    def build_response(self, _request: Any, response: Any) -> Any:
        return response


class Transport:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._adapter = _Adapter(_tls_context(settings.ca_bundle))
        self.idle = IdleConnections()

    def send(self, request: Request) -> Reply | Failure:
        """Only an outage on our side raises."""
        current = Exchange(request.target, self._settings, self.idle)
        exchange.set(current)
        host, timeout = request.target.origin.host, self._settings.request_timeout
        response, body, is_whole = None, bytearray(), False
        try:
            with gevent.Timeout(timeout):
                response = self._post(request, current)
                is_whole = responses.read_body(response, body)
        except gevent.Timeout:
            if response is None:  # Otherwise the status decides, whatever then happened to the body.
                return failures.of_timeout(current.stage, host, timeout)
        except _NETWORK_ERRORS as error:
            return failures.of_error(error, host)
        finally:
            if response is not None:
                # Once the body has been read, its connection is back in the store and this leaves it open.
                response.close()
        headers = responses.kept_headers(response)
        text = responses.as_text(body, headers.get("content-type", ""))
        return Reply(response.status, headers, text, not is_whole)

    def _post(self, request: Request, current: Exchange) -> Any:
        prepared: Any = requests.PreparedRequest()
        prepared.method, prepared.url, prepared.body = "POST", "/", request.body
        prepared.headers = {**request.headers, "Content-Length": str(len(request.body))}
        try:
            return self._adapter.send(prepared, stream=True)
        except OSError as error:
            if not (current.reused and failures.was_disconnected(error)):
                raise
        # The server closed a kept-alive connection just as we used it, which is nobody's failure.
        current.may_reuse = False
        return self._adapter.send(prepared, stream=True)


def _tls_context(extra_authorities: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certifi.where())
    context.sslsocket_class = TlsSocket
    # From Python 3.13 on, the default refuses a CA without extensions that `openssl req -x509` omits.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if extra_authorities:
        try:
            context.load_verify_locations(extra_authorities)
        except OSError as error:
            raise Misconfigured(
                f"is not a readable PEM file: {error}", field="DISPATCHER_CA_BUNDLE"
            ) from None
    return context
