"""What an endpoint may ask of how its events come: in batches, or when it polls."""

from typing import Annotated

from msgspec import Meta, Struct

from dispatcher.contract.fields import SECONDS, Id

MOST_AT_ONCE = 500


class Batch(Struct, forbid_unknown_fields=True, kw_only=True):
    """A request goes once `max_events` are waiting, or the first of them has waited `max_wait` seconds."""

    max_events: Annotated[int, Meta(ge=2, le=MOST_AT_ONCE)] = 100
    max_wait: Annotated[float, Meta(ge=0, le=3600), SECONDS] = 5


class Poll(Struct, forbid_unknown_fields=True, kw_only=True):
    """It waits up to `wait` seconds for a message, which comes again unless acknowledged within `lease`."""

    limit: Annotated[int, Meta(ge=1, le=MOST_AT_ONCE)] = 50
    wait: Annotated[float, Meta(ge=0, le=30), SECONDS] = 0
    lease: Annotated[float, Meta(gt=0, le=43200), SECONDS] = 60


class Acknowledgement(Struct, forbid_unknown_fields=True, kw_only=True):
    receipts: Annotated[list[Id], Meta(max_length=MOST_AT_ONCE)]
