"""The steps around sending a loaded delivery. Each takes one value and returns the next."""

import time
from typing import NamedTuple

from dispatcher.base.errors import Unavailable
from dispatcher.base.vault import Vault
from dispatcher.contract import signing
from dispatcher.contract.wire import envelope
from dispatcher.destinations.seam import Message
from dispatcher.rules import credentials, echoes
from dispatcher.rules.outcomes import Outcome
from dispatcher.store.rows import Loaded

# A shorter value is more likely an ordinary word, whose loss would spoil the response for good.
_SHORTEST_WORD, _SHORTEST_REDACTED = 8, 4


class Rendered(NamedTuple):
    delivery: Loaded
    body: bytes


def render(delivery: Loaded) -> Rendered:
    head = delivery.event_id, delivery.type, delivery.timestamp, delivery.customer_id
    is_raw = delivery.body_format == "raw"
    return Rendered(delivery, delivery.data if is_raw else envelope(*head, delivery.data, test=delivery.test))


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
    if delivery.test:
        headers["webhook-test"] = "true"
    return Message(delivery.url, body, headers, now, secrets, delivery.retry_client_errors)


def redact(outcome: Outcome, message: Message) -> Outcome:
    """Before it is stored, since what is masked on reading is only the credentials of that day."""
    if not (private := echoes.of_credentials(message.credentials)):
        return outcome
    unusual = [each for each in private if len(each) >= _SHORTEST_WORD or not each.isalpha()]
    if hidden := echoes.spellings(unusual, _SHORTEST_REDACTED):
        answer = outcome.answer
        answer.body, outcome.error = echoes.masked(answer.body, hidden), echoes.masked(outcome.error, hidden)
        answer.headers = echoes.masked_headers(answer.headers, hidden)
    return outcome
