"""The steps between loading a delivery and sending it. Each takes one value and returns the next."""

import time
from typing import NamedTuple

from dispatcher.base.errors import Unavailable
from dispatcher.base.vault import Vault
from dispatcher.contract import signing
from dispatcher.contract.wire import envelope
from dispatcher.destinations.seam import Message
from dispatcher.rules import credentials
from dispatcher.store.rows import Loaded


class Rendered(NamedTuple):
    delivery: Loaded
    body: bytes


def render(delivery: Loaded) -> Rendered:
    if delivery.body_format == "raw":
        return Rendered(delivery, delivery.data)
    head = delivery.event_id, delivery.type, delivery.timestamp, delivery.customer_id
    return Rendered(delivery, envelope(*head, delivery.data, test=delivery.test))


def sign(rendered: Rendered, attempt_id: str, vault: Vault) -> Message:
    delivery, body = rendered
    secrets = credentials.unseal(vault, delivery.credentials)
    if secrets.needs_newer_release:  # Sent without them, it might go unauthenticated or to the wrong place.
        raise Unavailable("The endpoint has credentials that need a newer release.")
    now = int(time.time())
    headers = signing.signed_headers(
        secrets.live_secrets(), delivery.event_id, now, body, delivery.endpoint_id
    )
    headers["webhook-attempt-id"] = attempt_id
    return Message(delivery.url, body, headers, now, secrets, delivery.retry_client_errors)
