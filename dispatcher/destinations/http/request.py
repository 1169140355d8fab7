"""Makes a request of a signed message, with the headers that the endpoint asked for."""

import base64
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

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
    ours = {"content-type": "application/json", "user-agent": _USER_AGENT, **message.headers}
    private = {name.lower(): value for name, value in secrets.headers.items()}
    if secrets.userinfo:
        user, _, password = secrets.userinfo.partition(":")
        private["authorization"] = (
            f"Basic {base64.b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
        )
    if legacy := secrets.legacy:
        # Kept out of the log: a weak old secret could be guessed from its signature.
        private[legacy.header.lower()] = signing.legacy_signature(
            legacy.style, legacy.secret, message.signed_at, body
        )
    return Request(urls.parse(message.url), ours | private, body, ours | dict.fromkeys(private, MASK))
