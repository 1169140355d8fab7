"""What a webhook's body looks like, and which refusals of it are worth another try."""

import hashlib
from collections.abc import Iterable

import msgspec

RETRIED_CLIENT_ERRORS = (408, 409, 425, 429)
BATCH_TYPE = "webhook.batch"


def envelope(
    event_id: str, event_type: str, timestamp: str, customer: str, data: bytes, *, test: bool = False
) -> bytes:
    """`data` goes in byte for byte."""
    head = {"id": event_id, "type": event_type, "timestamp": timestamp, "customer": customer}
    return msgspec.json.encode({**head, **({"test": True} if test else {}), "data": msgspec.Raw(data)})


def bare(data: bytes, content_type: str | None) -> bytes:
    """The body without an envelope. With a content type, `data` is a string that holds it."""
    return msgspec.json.decode(data, type=str).encode() if content_type else data


def batch_id(event_ids: Iterable[str]) -> str:
    """The same whenever the same events go together."""
    return f"bat_{hashlib.sha256(' '.join(event_ids).encode()).hexdigest()[:32]}"


def batch_data(envelopes: Iterable[bytes]) -> bytes:
    return b"[%s]" % b",".join(envelopes)
