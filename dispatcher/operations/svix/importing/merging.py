"""Decides, setting by setting, whether Svix's value arrives or the one here stays."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

_UNKNOWN = ""


class Merge:
    """`last` has the digest of each setting as it last came from Svix. One that is absent was None.

    Svix's value is `taken` only if the one here is still that. A setting that `theirs` lacks is left alone.
    `last` is None for something that is here and has no record. Any of its settings may have been changed
    here, so each follows Svix only once both sides have been equal.
    """

    def __init__(self, theirs: dict[str, Any], ours: dict[str, Any], last: dict[str, str] | None) -> None:
        if last is None:
            last = dict.fromkeys([*theirs, *ours], _UNKNOWN)
        self.taken: dict[str, Any] = {}
        self.conflicts: list[str] = []
        self.digests, self._last = dict(last), last
        for name, value in theirs.items():
            wanted, present, before = digest(value), digest(ours.get(name)), last.get(name, digest(None))
            if present in (wanted, before):
                self.digests[name] = wanted
                if present != wanted:
                    self.taken[name] = value
            elif wanted != before:
                self.conflicts.append(name)

    def leave(self, name: str) -> None:
        """For a value that cannot be taken after all. The next import tries again."""
        del self.taken[name]
        self.digests[name] = self._last.get(name, digest(None))

    def gaps(self) -> Iterator[str]:
        for name in self.conflicts:
            if self._last.get(name) == _UNKNOWN:
                yield f"Its setting `{name}` may have been changed here, so Svix's was not copied."
            else:
                yield f"Its setting `{name}` was changed here, so Svix's was not copied."


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
