"""When an event repeats an earlier one, and when it clashes with it. The API and `testing` both ask."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from dispatcher.base.errors import Conflict
from dispatcher.contract.documents import parse_exactly, same_value
from dispatcher.contract.inputs import NewEvent

# The field, its customer and its value. An event's own id has no customer.
_Key = tuple[str, str | None, str]


class _Accepted(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def customer(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def idempotency_key(self) -> str | None: ...
    @property
    def uid(self) -> str | None: ...


E = TypeVar("E", bound=_Accepted)


class Ledger(Generic[E]):
    """Accepted events, by their keys."""

    def __init__(self) -> None:
        self._known: ChainMap[_Key, tuple[E, bytes | None]] = ChainMap()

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

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Forgets what the block added if it raises."""
        before, self._known = self._known, self._known.new_child()
        try:
            yield
            before.update(self._known.maps[0])
        finally:
            self._known = before


def _keys(event_id: str | None, customer: str, idempotency_key: str | None) -> list[_Key]:
    keys: list[_Key] = [("id", None, event_id)] if event_id else []
    return [*keys, ("idempotency_key", customer, idempotency_key)] if idempotency_key else keys


def _difference(earlier: _Accepted, data: bytes | None, new: NewEvent) -> str | None:
    if earlier.customer != new.customer_id:
        return "customer"
    if new.id not in (None, earlier.id):
        return "id"
    if earlier.type != new.type:
        return "type"
    if earlier.uid != new.uid:
        return "uid"
    given = bytes(new.data)
    if not isinstance(data, bytes):  # It was erased, or no key opens it.
        return None
    is_same = data == given or same_value(parse_exactly(data), parse_exactly(given))
    return None if is_same else "data"
