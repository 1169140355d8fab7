"""Follows the references in a document, and limits the work and the output that they can multiply."""

from itertools import repeat
from typing import Any

from dispatcher.common.errors import Invalid, TooLarge
from dispatcher.common.pacing import paced
from dispatcher.contract.documents import encode_exactly
from dispatcher.operations.catalog.schema_references import find

_MAX_OUTPUT_BYTES = 32 << 20
_MAX_STEPS = 10_000_000
_MAX_HOPS = 50
_TOO_LARGE = (
    f"comes to more than {_MAX_OUTPUT_BYTES >> 20} MiB once each type has a copy of what it refers to."
    " Import fewer types at once."
)


class Document:
    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root
        self._steps = self._output = 0
        self._pace = paced(repeat(None))

    def target(self, reference: str) -> Any:
        if (found := find(self.root, reference)) is not None:
            return found
        if reference.startswith("#"):
            raise Invalid(f"refers to `{reference[:200]}`, which is not in the document.")
        raise Invalid(
            f"refers to `{reference[:200]}`, outside the document. Nothing is fetched: make it one file."
        )

    def follow(self, node: Any) -> Any:
        """What a reference stands for, with the fields that are written beside it."""
        for _ in range(_MAX_HOPS):
            if not isinstance(node, dict):
                return node
            self.spend(steps=len(node))
            if not isinstance(node.get("$ref"), str):
                return node
            target = self.target(node["$ref"])
            siblings = {name: each for name, each in node.items() if name != "$ref"}
            node = target | siblings if siblings and isinstance(target, dict) else target
        raise Invalid("has references that lead only to each other.")

    def encode(self, value: Any) -> bytes:
        encoded = encode_exactly(value)
        self.spend(output=len(encoded))
        return encoded

    def spend(self, steps: int = 1, output: int = 0) -> None:
        """It also lets other requests run."""
        self._steps += steps
        self._output += output
        if self._steps > _MAX_STEPS or self._output > _MAX_OUTPUT_BYTES:
            raise TooLarge(_TOO_LARGE)
        next(self._pace)
