"""When an event repeats an earlier one, and when it clashes with it. The API and `testing` both ask."""

from datetime import datetime
from typing import Generic, Protocol, TypeVar

from dispatcher.common import clock
from dispatcher.common.errors import Conflict
from dispatcher.contract.documents import parse_exactly, same_value
from dispatcher.contract.inputs import NewEvent

# The field, its customer and its value. An event's own id has no customer.
_Key = tuple[str, str | None, str]


class _Accepted(Protocol):
    """A `views.Event`, which this package cannot import."""

    id: str
    customer: str
    type: str
    idempotency_key: str | None
    uid: str | None
    timestamp: str
    channels: list[str] | None
    deliver_at: datetime | None
    erase_at: datetime | None
    content_type: str | None


E = TypeVar("E", bound=_Accepted)


class IdempotencyIndex(Generic[E]):
    """Accepted events, by their keys."""

    def __init__(self) -> None:
        self._known: dict[_Key, tuple[E, bytes | None]] = {}

    def add(self, event: E, data: bytes | None) -> None:
        """`data` is None once it has been erased, and any data then counts as the same."""
        for key in _keys(event.id, event.customer, event.idempotency_key):
            self._known[key] = (event, data)
        if event.uid:
            self._known["uid", event.customer, event.uid] = (event, data)

    def repeated_by(self, new: NewEvent) -> E | None:
        """Raises Conflict if `new` has the key of an event that says something else."""
        first = None
        for key in _keys(new.id, new.customer_id, new.idempotency_key):
            if key in self._known:
                first, data = self._known[key]
                if difference := _difference(first, data, new):
                    raise Conflict(
                        f"was already used for an event whose `{difference}` differs."
                        " Use a new one for a new event.",
                        code="idempotency_conflict",
                        field=key[0],
                    )
        if first is None and new.uid and ("uid", new.customer_id, new.uid) in self._known:
            raise Conflict("already names another event of this customer.", code="uid_taken", field="uid")
        return first

    def copy(self) -> "IdempotencyIndex[E]":
        copied: IdempotencyIndex[E] = IdempotencyIndex()
        copied._known.update(self._known)
        return copied


def _keys(event_id: str | None, customer: str, idempotency_key: str | None) -> list[_Key]:
    keys: list[_Key] = [("id", None, event_id)] if event_id else []
    return [*keys, ("idempotency_key", customer, idempotency_key)] if idempotency_key else keys


def _difference(earlier: _Accepted, data: bytes | None, new: NewEvent) -> str | None:
    """The first field that differs. Only `references` may, since they change nothing that is sent."""
    is_same = {
        "customer": earlier.customer == new.customer_id,
        # These two are ours to choose if they are left out.
        "id": new.id in (None, earlier.id),
        "timestamp": new.timestamp is None or clock.rfc3339(new.timestamp) == earlier.timestamp,
        **{
            name: getattr(earlier, name) == getattr(new, name)
            for name in ("type", "uid", "deliver_at", "content_type")
        },
        "channels": set(earlier.channels or ()) == set(new.channels or ()),
        # Erasing the data clears this too.
        "erase_at": data is None or earlier.erase_at == new.erase_at,
    }
    if differing := next((name for name in is_same if not is_same[name]), None):
        return differing
    if not isinstance(data, bytes):  # It was erased, or no key opens it.
        return None
    given = bytes(new.data)
    return None if data == given or same_value(parse_exactly(data), parse_exactly(given)) else "data"
