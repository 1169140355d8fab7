"""Makes a request of a signed message, with the headers that the endpoint asked for."""

from importlib.metadata import version
from typing import NamedTuple

from dispatcher.contract import signing, urls
from dispatcher.contract.inputs import MASK
from dispatcher.destinations.seam import Message

_USER_AGENT = f"webhook-dispatcher/{version('webhook-dispatcher')}"


class Request(NamedTuple):
    target: urls.Target
    headers: dict[str, str]
    body: bytes
    # The same headers as the log may show them.
    logged_headers: dict[str, str]


def build(message: Message) -> Request:
    secrets, body = message.credentials, message.body
    ours = {"content-type": "application/json", "accept": "*/*", "user-agent": _USER_AGENT, **message.headers}
    # In the case that was typed, which some gateways insist on.
    private = dict(secrets.headers)
    if secrets.userinfo:
        private["authorization"] = f"Basic {secrets.basic_token}"
    if legacy := secrets.legacy:
        # Kept out of the log: a weak old secret could be guessed from its signature.
        private[legacy.header] = signing.legacy_signature(
            legacy.style, legacy.secret, message.signed_at, body
        )
    masked = {name.lower(): MASK for name in private}
    sent = {name: value for name, value in ours.items() if name not in masked} | private
    return Request(urls.parse(message.url), sent, body, ours | masked)
