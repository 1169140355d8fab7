"""What an import reports, and how it reads Svix's answers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import msgspec

from dispatcher.common.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from dispatcher.contract import documents
from dispatcher.contract.fields import Id
from dispatcher.operations.svix.shapes.inputs import Body

B = TypeVar("B", bound=Body)
Source = dict[str, Any]

REFUSALS = (Invalid, Conflict, TooLarge, NotFound, Forbidden)
DELETED_HERE = "It was deleted here."
OF_UNKNOWN_ACCOUNT = (
    "An earlier release imported it, perhaps from another account, so it was left alone."
    " If Svix no longer has it, delete it here."
)


class Step(NamedTuple):
    """One thing of the account. `gaps` say what of it was not copied."""

    kind: str
    name: str
    is_copied: bool
    gaps: list[str]


def is_from_svix(made_id: str | None) -> bool:
    """Ours are longer or shorter."""
    return len((made_id or "").partition("_")[2]) == 27


def step(kind: str, name: str, copy: Callable[[], Iterable[str]]) -> Step:
    try:
        return Step(kind, name, True, list(copy()))
    except REFUSALS as refusal:
        reason = "It was changed here meanwhile. Import again." if refusal.code == "changed" else refusal
        return Step(kind, name, False, [f"It was not copied: {reason}"])


def read(source: Source, kind: type[B]) -> B:
    """An answer has more fields than the request that would make it, and may say none with an empty list."""
    wanted = {
        name: source[name] for name in kind.__struct_encode_fields__ if source.get(name) not in (None, [], {})
    }
    return documents.decode(msgspec.json.encode(wanted), kind)


def checked_id(given: str) -> str:
    try:
        return str(msgspec.convert(given, Id))
    except msgspec.ValidationError:
        raise Invalid("is not one that Svix makes.", field="id") from None
