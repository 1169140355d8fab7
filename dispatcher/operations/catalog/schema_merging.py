"""What several JSON Schemas demand together, as under `allOf`, or beside a `$ref`."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from math import prod
from typing import Any

import jsonschema_rs

from dispatcher.operations.catalog.schemas import Resolver

Node = dict[str, Any]

DEEPEST = 30
# A keyword of our own, for the names in a choice such as `anyOf: [{required: [a]}, {required: [b]}]`.
SOME_REQUIRED = "some required"
# How many times further choices may multiply the forms of a schema's longest one.
_MOST_COMBINATIONS = 8
# References can make a small schema describe billions of fields.
_MOST_STEPS = 100_000
_STEPS_TO_COMPILE = 20
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019}
_SINCE_DRAFT = {"const": 6, "prefixItems": 2020}
_ANNOTATIONS = ("title", "description", "default", "deprecated")
_VALUE_KEYWORDS = {
    *("type", "enum", "const", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("format", "pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("required", "minProperties", "maxProperties"),
}
_JSON_TYPES = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}


class TooLarge(Exception):
    """The schema takes more work than a page may."""


class Reader:
    """One schema document, and the work that has been spent on it."""

    def __init__(self, root: Any) -> None:
        self.root = root
        dialect = str(root.get("$schema")) if isinstance(root, dict) else ""
        self.draft = next((number for name, number in _DRAFTS.items() if name in dialect), 2020)
        self.is_cut = False
        self._steps = 0
        self._keywords: dict[int, Node] = {}

    def merged(self, nodes: Iterable[Any]) -> "Merged":
        parts = [part for node in nodes for part in self.parts(node)]
        return Merged(self, parts, _choices(parts))

    def parts(self, node: Any, depth: int = 0) -> Iterator[Node]:
        """What its `$ref` and `allOf` lead to, and then itself."""
        self.spend(1)
        if depth > DEEPEST:
            self.is_cut = True
        elif node is False:
            yield {"enum": []}
        elif isinstance(node, dict):
            own = self._in_force(node)
            self.spend(len(own) + len(_named(own, "properties")) + len(_listed(own, "required")))
            self.spend(len(_listed(own, SOME_REQUIRED)))
            referred = [self._resolver.target(node)] if isinstance(node.get("$ref"), str) else []
            for each in referred + _listed(own, "allOf"):
                yield from self.parts(each, depth + 1)
            yield own

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise TooLarge

    @cached_property
    def _resolver(self) -> Resolver:
        return Resolver(self.root, "id" if self.draft == 4 else "$id", self.spend)

    def _in_force(self, node: Node) -> Node:
        """The keywords that its draft heeds, as 2020-12 spells them. A node always gets the same object."""
        if id(node) in self._keywords:
            return self._keywords[id(node)]
        own = {name: each for name, each in node.items() if _SINCE_DRAFT.get(name, 0) <= self.draft}
        if "$ref" in own and self.draft <= 7:
            own = {name: own[name] for name in _ANNOTATIONS if name in own}
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(own.get(exclusive), bool) and own.pop(exclusive) and bound in own:
                own[exclusive] = own.pop(bound)
        if isinstance(own.get("items"), list):
            own["prefixItems"], own["items"] = own["items"], own.get("additionalItems", True)
        for keyword in ("oneOf", "anyOf"):
            if len(choice := _listed(own, keyword)) > 1 and all(map(_only_requires, choice)):
                names = [name for each in own.pop(keyword) for name in _listed(each, "required")]
                own[SOME_REQUIRED] = _listed(own, SOME_REQUIRED) + names
        return self._keywords.setdefault(id(node), own)


class Merged:
    """A value must fit all of `parts`, and a schema from each list of `choices`."""

    def __init__(self, reader: Reader, parts: list[Node], choices: list[list[Any]]) -> None:
        self.reader, self.parts, self._choices = reader, parts, choices

    def each(self, keyword: str) -> list[Any]:
        """What the parts say, with a schema's own value after those of the schemas that it refers to."""
        return [part[keyword] for part in self.parts if keyword in part]

    def numbers(self, keyword: str) -> list[Decimal]:
        return [each for each in self.each(keyword) if isinstance(each, Decimal)]

    @cached_property
    def forms(self) -> list["Merged"]:
        """One for each way to choose among `oneOf` and `anyOf` that some value can fit.

        Where there are too many ways, only what they share is left.
        """
        if prod(sorted(map(len, self._choices))[:-1]) > _MOST_COMBINATIONS:
            self.reader.is_cut = True
            return Merged(self.reader, self.parts, []).forms
        return list(self._forms(0))

    def _forms(self, depth: int) -> Iterator["Merged"]:
        if self.types == []:
            return
        if depth > DEEPEST:
            self.reader.is_cut = True
        elif not self._choices:
            yield self
        else:
            for choice in self._choices[0]:
                added = list(self.reader.parts(choice))
                self.reader.spend(len(self.parts))
                chosen = Merged(self.reader, self.parts + added, _choices(added) + self._choices[1:])
                yield from chosen._forms(depth + 1)

    @cached_property
    def types(self) -> list[str] | None:
        """None if it names none, and empty if no value fits."""
        named = [each if isinstance(each, list) else [each] for each in self.each("type")]

        def is_allowed(name: str) -> bool:
            return all(name in each or (name == "integer" and "number" in each) for each in named)

        names = list(filter(is_allowed, dict.fromkeys(str(name) for each in named for name in each)))
        if self.values is None:
            return names if named else None
        number = "integer" if "integer" in names and "number" not in names else "number"
        return list(dict.fromkeys(_JSON_TYPES.get(type(each), number) for each in self.values))

    @cached_property
    def values(self) -> list[Any] | None:
        """Those of its `enum` or `const` that the other rules leave. None if it has neither."""
        lists = [each for each in self.each("enum") if isinstance(each, list)]
        lists += [[each] for each in self.each("const")]
        if not lists:
            return None
        self.reader.spend(sum(map(len, lists)))
        rules = [{name: part[name]} for part in self.parts for name in part.keys() & _VALUE_KEYWORDS]
        rules += [
            {"not": each}
            for each in self.each("not")
            if isinstance(each, dict) and each.keys() <= _VALUE_KEYWORDS
        ]
        if len(rules) == 1:
            return lists[-1]
        self.reader.spend(_STEPS_TO_COMPILE)
        try:
            validator = jsonschema_rs.validator_for(
                {"allOf": rules}, offline=True, validate_formats=self.reader.draft <= 7
            )
            return list(filter(validator.is_valid, lists[-1]))
        except ValueError:  # A rule in a spelling that only its own draft knows.
            return lists[-1]

    @cached_property
    def required(self) -> dict[str, None]:
        return dict.fromkeys(str(name) for part in self.parts for name in _listed(part, "required"))

    @property
    def names(self) -> list[str]:
        """Of the properties that it describes or requires."""
        described = dict.fromkeys(name for part in self.parts for name in _named(part, "properties"))
        optional = dict.fromkeys(str(name) for part in self.parts for name in _listed(part, SOME_REQUIRED))
        return list(described | self.required | optional)

    def member(self, name: str) -> "Merged":
        """A part that does not describe the property applies its `additionalProperties` to it."""
        found = []
        for part in self.parts:
            properties, patterns = _named(part, "properties"), _named(part, "patternProperties")
            self.reader.spend(len(patterns) * _STEPS_TO_COMPILE)
            own = [each for pattern, each in patterns.items() if _matches(pattern, name)]
            own += [properties[name]] if name in properties else []
            found += own or [part.get("additionalProperties")]
        return self.reader.merged(found)

    @property
    def place_count(self) -> int:
        """How many items of a tuple have a schema of their own."""
        return max((len(_listed(part, "prefixItems")) for part in self.parts), default=0)

    def place(self, index: int) -> "Merged":
        tuples = ((_listed(part, "prefixItems"), part.get("items")) for part in self.parts)
        return self.reader.merged(places[index] if index < len(places) else rest for places, rest in tuples)

    @cached_property
    def items(self) -> "Merged":
        """Those after the places of a tuple."""
        return self.reader.merged(self.each("items"))


def _matches(pattern: str, name: str) -> bool:
    """By the validator's own regular expressions, which differ from Python's."""
    try:
        return jsonschema_rs.is_valid({"pattern": pattern}, name)
    except ValueError:
        return False


def _choices(parts: list[Node]) -> list[list[Any]]:
    return [found for part in parts for keyword in ("oneOf", "anyOf") if (found := _listed(part, keyword))]


def _only_requires(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() - _ANNOTATIONS == {"required"}


def _listed(node: Node, keyword: str) -> list[Any]:
    return found if isinstance(found := node.get(keyword), list) else []


def _named(node: Node, keyword: str) -> Node:
    return found if isinstance(found := node.get(keyword), dict) else {}
