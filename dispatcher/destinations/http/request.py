"""Makes a request of a signed message, with the headers that the endpoint asked for."""

import re
from importlib.metadata import version
from typing import NamedTuple

from dispatcher.contract import signing, urls
from dispatcher.contract.inputs import MASK
from dispatcher.destinations.interface import Message
from dispatcher.destinations.responses import MAX_BODY_BYTES
from dispatcher.destinations.trust import Identity

USUAL_HEADERS = {"accept": "*/*", "user-agent": f"webhook-dispatcher/{version('webhook-dispatcher')}"}
_SENSITIVE = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


class Request(NamedTuple):
    target: urls.Target
    headers: dict[str, str]
    body: bytes
    # The same headers as the log may show them.
    logged_headers: dict[str, str]
    method: str = "POST"
    identity: Identity | None = None
    longest_response: int = MAX_BODY_BYTES


def build(message: Message) -> Request:
    secrets, body = message.credentials, message.body
    ours = {**USUAL_HEADERS, "content-type": "application/json", **message.headers}
    # In the case that was typed, which some gateways insist on.
    private = dict(secrets.headers)
    if secrets.userinfo:
        private["authorization"] = f"Basic {secrets.basic_token}"
    if message.token:
        private["authorization"] = f"Bearer {message.token}"
    if legacy := secrets.legacy:
        # Kept out of the log: a weak old secret could be guessed from its signature.
        private[legacy.header] = signing.legacy_signature(
            legacy.style, legacy.secret, message.signed_at, body
        )
    logged = dict.fromkeys(map(str.lower, private), MASK)
    replaced = {name.lower() for name in message.own_headers}
    private = {name: value for name, value in private.items() if name.lower() not in replaced}
    for name, value in message.own_headers.items():
        private[name] = value
        logged[name.lower()] = MASK if _SENSITIVE.search(name) else value
    sent = {name: value for name, value in ours.items() if name not in logged} | private
    identity = Identity.of(message.endpoint_id, secrets.tls)
    return Request(urls.parse(message.url), sent, body, ours | logged, message.method, identity)
