"""A router whose one handler passes each event on to a URL, signed as Standard Webhooks."""

import time
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

import requests
from sqlalchemy.orm import Session

from dispatcher.common import tracing
from dispatcher.common.errors import Misconfigured
from dispatcher.contract import signing
from dispatcher.contract.wire import RETRIED_CLIENT_ERRORS
from dispatcher.receiver.messages import JSON
from dispatcher.receiver.router import Event, PermanentFailure, Router

_HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


class ForwardingFailed(Exception):
    pass


def forwarder(url: str, secrets: Sequence[str], timeout: float) -> Router:
    _check(secrets)
    router = Router()
    http = requests.Session()
    http.trust_env = False

    @router.on("*")
    def forward(event: Event, _session: Session) -> None:
        # The inbox id, because providers' own ids can collide across sources and tenants.
        signed = signing.signed_headers(list(secrets), event.inbox_id, int(time.time()), event.body)
        try:
            with http.post(
                url,
                event.body,
                headers=_description(event) | signed,
                timeout=timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except requests.RequestException as error:
            # Its message quotes the URL, which may hold a token.
            raise ForwardingFailed(f"The destination did not answer ({type(error).__name__}).") from None
        if 400 <= status < 500 and status not in RETRIED_CLIENT_ERRORS:
            raise PermanentFailure(f"The destination answered {status}.")
        if not 200 <= status < 300:
            raise ForwardingFailed(f"The destination answered {status}.")

    return router


def _check(secrets: Sequence[str]) -> None:
    with suppress(ValueError):
        if secrets and all(len(signing.decode_key(signing.SECRET_PREFIX, each)) >= 24 for each in secrets):
            return
    remedy = "must hold the secret to sign with. Make one with: echo whsec_$(openssl rand -base64 32)"
    raise Misconfigured(remedy, field="DISPATCHER_FORWARD_SECRETS")


def _description(event: Event) -> dict[str, str]:
    headers = {
        "content-type": JSON,
        **event.headers,
        "webhook-source": event.source,
        "webhook-tenant": event.tenant,
        "webhook-event-id": event.id,
        "webhook-event-type": event.type,
        "x-request-id": event.correlation_id,
        "traceparent": tracing.traceparent(),
    }
    return {name: quote(value.strip(), safe=_HEADER_SAFE) for name, value in headers.items() if value}
