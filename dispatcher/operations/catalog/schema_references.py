"""Finds what a `$ref` refers to in its own document.

jsonschema_rs has a resolver, but it answers with copies whose properties have lost their order.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from dispatcher.operations.catalog.schemas import pointer_steps, subschemas

# For a schema without an `$id`. urljoin resolves only against schemes that it knows.
_BASE = "file:///"


def find(root: Any, reference: str) -> Any:
    """What a reference such as `#/a/0` points at, or None."""
    if reference.partition("/")[0] != "#":
        return None
    for step in pointer_steps(reference):
        if isinstance(root, list) and step.isdecimal() and len(step) < 10 and int(step) < len(root):
            root = root[int(step)]
        else:
            root = root.get(step) if isinstance(root, dict) else None
    return root


class Resolver:
    """Follows `$id` and `$anchor` as well as pointers. `spend` is told of work that nesting multiplies."""

    def __init__(self, root: Any, id_keyword: str, spend: Callable[[int], None]) -> None:
        self._named: dict[tuple[str, str], Any] = {(_BASE, ""): root}
        self._root_base = _BASE
        self._inner_bases: dict[int, str] = {}
        for node in subschemas(root):  # A parent comes before its children.
            anchors = [node.get("$anchor"), node.get("$dynamicAnchor")]
            if isinstance(node.get(id_keyword), str):
                # Before 2019-09, an anchor was written as an id of the form `#name`.
                base, anchor = self._absolute(node, node[id_keyword])
                anchors.append(anchor)
                if node is root:
                    self._root_base = base
                elif base != self._base_of(node):
                    inner = dict.fromkeys(map(id, subschemas(node)), base)
                    spend(len(inner))
                    self._inner_bases |= inner
            for name in ("", *anchors):
                if isinstance(name, str):
                    self._named.setdefault((self._base_of(node), name), node)

    def target(self, node: dict[str, Any]) -> Any:
        """What its `$ref` refers to, or None."""
        base, fragment = self._absolute(node, node["$ref"])
        if fragment.startswith("/"):
            return find(self._named.get((base, "")), f"#{fragment}")
        return self._named.get((base, unquote(fragment)))

    def _base_of(self, node: dict[str, Any]) -> str:
        return self._inner_bases.get(id(node), self._root_base)

    def _absolute(self, node: dict[str, Any], reference: str) -> tuple[str, str]:
        """The address and the fragment."""
        address, _, fragment = reference.partition("#")
        with suppress(ValueError):
            address = urldefrag(urljoin(self._base_of(node), address)).url
        return address, fragment
