"""What a webhook's body looks like, and which refusals of it are worth another try."""

import msgspec

RETRIED_CLIENT_ERRORS = (408, 409, 425, 429)


def envelope(
    event_id: str, event_type: str, timestamp: str, customer: str, data: bytes, *, test: bool = False
) -> bytes:
    """`data` goes in byte for byte."""
    head = {"id": event_id, "type": event_type, "timestamp": timestamp, "customer": customer}
    return msgspec.json.encode({**head, **({"test": True} if test else {}), "data": msgspec.Raw(data)})
