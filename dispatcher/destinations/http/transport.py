"""Sends one request under one deadline, from the DNS look-up to the last byte."""

from functools import lru_cache
from typing import Any, NamedTuple

import gevent
import requests
import urllib3
from requests.adapters import HTTPAdapter

from dispatcher.common.settings import Settings
from dispatcher.contract.urls import Origin
from dispatcher.destinations import failures, responses
from dispatcher.destinations.egress import Blocked
from dispatcher.destinations.failures import Failure
from dispatcher.destinations.http.connections import (
    Exchange,
    IdleConnections,
    Pool,
    TlsPool,
    exchange,
)
from dispatcher.destinations.http.request import Request
from dispatcher.destinations.trust import Contexts

_NETWORK_ERRORS = (Blocked, OSError, urllib3.exceptions.HTTPError)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str
    truncated: bool


class _Adapter(HTTPAdapter):
    """Used without a Session: no shared cookies, no .netrc, no proxy variables and no redirects."""

    def __init__(self, contexts: Contexts) -> None:
        super().__init__()
        self._contexts = contexts
        self._pool_for = lru_cache(maxsize=2000)(self._new_pool)

    def _new_pool(self, origin: Origin) -> Pool:
        if origin.scheme == "https":
            return TlsPool(origin.host, origin.port, self._contexts)
        return Pool(origin.host, origin.port)

    def get_connection_with_tls_context(self, *_arguments: Any, **_options: Any) -> Pool:
        return self._pool_for(exchange.get().target.origin)

    def cert_verify(self, *_arguments: Any, **_options: Any) -> None:
        """Our contexts verify. The default would load the CA bundle for each connection."""

    def request_url(self, *_arguments: Any, **_options: Any) -> str:
        return "/"  # The connection writes the target itself, exactly as the customer spelt it.

    def build_response(self, _request: Any, response: Any) -> Any:
        return response


class Transport:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._adapter = _Adapter(Contexts(settings.ca_bundle))
        self.idle = IdleConnections()

    def send(self, request: Request) -> Reply | Failure:
        """Only an outage on our side raises."""
        current = Exchange(
            request.target, (request.target.origin, request.identity), self._settings, self.idle
        )
        # An authority of its own usually serves, and spares loading the public ones for this endpoint.
        current.trusts_public = not (request.identity and request.identity.ca)
        exchange.set(current)
        host, timeout = request.target.origin.host, self._settings.request_timeout
        response, body, is_whole = None, bytearray(), False
        try:
            with gevent.Timeout(timeout):
                response = self._post(request, current)
                is_whole = responses.read_body(response, body, request.longest_answer)
        except gevent.Timeout:
            if response is None:  # Otherwise the status decides, whatever then happened to the body.
                return failures.of_timeout(current.stage, host, timeout)
        except _NETWORK_ERRORS as error:
            return failures.of_error(
                error, host, has_certificate=bool(request.identity and request.identity.key)
            )
        finally:
            if response is not None:
                # Once the body has been read, its connection is back in the store and this leaves it open.
                response.close()
        headers = responses.kept_headers(response)
        text = responses.as_text(body[: request.longest_answer], headers.get("content-type", ""))
        return Reply(response.status, headers, text, not is_whole)

    def _post(self, request: Request, current: Exchange) -> Any:
        prepared: Any = requests.PreparedRequest()
        prepared.method, prepared.url, prepared.body = request.method, "/", request.body
        prepared.headers = {**request.headers, "Content-Length": str(len(request.body))}
        try:
            return self._adapter.send(prepared, stream=True)
        except OSError as error:
            # The server may have closed a kept-alive connection as we used it, which is nobody's failure.
            is_stale = current.reused and failures.was_disconnected(error)
            if not (is_stale or (failures.is_untrusted(error) and not current.trusts_public)):
                raise
        current.may_reuse, current.trusts_public = False, current.trusts_public or not is_stale
        return self._adapter.send(prepared, stream=True)
