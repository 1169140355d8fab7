"""Builds and signs the request for one attempt."""

import base64
import time
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from sqlalchemy import Row

from dispatcher.base.vault import Vault
from dispatcher.contract import signing, urls
from dispatcher.contract.inputs import MASK
from dispatcher.contract.wire import envelope
from dispatcher.rules import credentials

_USER_AGENT = f"webhook-dispatcher/{version('webhook-dispatcher')}"


class SignedRequest(NamedTuple):
    target: urls.Target
    headers: dict[str, str]
    body: bytes
    # The same headers as the log may show them.
    logged_headers: dict[str, str]


def sign(row: Row[Any], attempt_id: str, vault: Vault) -> SignedRequest:
    secrets = credentials.unseal(vault, row.credentials)
    body = row.data
    if row.body_format == "envelope":
        body = envelope(row.event_id, row.type, row.timestamp, row.customer_id, row.data, test=row.test)
    timestamp = int(time.time())
    ours = {
        "content-type": "application/json",
        "user-agent": _USER_AGENT,
        **signing.signed_headers(secrets.live_secrets(), row.event_id, timestamp, body, row.endpoint_id),
        "webhook-attempt-id": attempt_id,
    }
    private = {name.lower(): value for name, value in secrets.headers.items()}
    if secrets.userinfo:
        user, _, password = secrets.userinfo.partition(":")
        private["authorization"] = (
            f"Basic {base64.b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
        )
    if legacy := secrets.legacy:
        # Kept out of the log: a weak old secret could be guessed from its signature.
        private[legacy.header.lower()] = signing.legacy_signature(
            legacy.style, legacy.secret, timestamp, body
        )
    return SignedRequest(urls.parse(row.url), ours | private, body, ours | dict.fromkeys(private, MASK))
