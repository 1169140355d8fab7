"""Finds every route of both APIs, and makes requests that each have one bad value."""

import re
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, inspect

from dispatcher.web.api import ROUTES

BAD_TEXTS = ["ü\0 [*", "", "month", "-1", "9" * 30, "x" * 3000]
BAD_VALUES = [{"type": "int"}, None, -1, 10**30, Raw(b"1e999"), [], ["a"] * 501]
BAD_VALUES += ["", "month", "ü\0 [*", "x" * 60_000, "9999-12-31T23:59:59-23:00"]
BAD_BODIES = [b"[]", b"1", b'{"a', b"{a: 1}", b'{"a": 1,}', b"{} {}", b"\xff", b'{"surprise": 1}']

_GOOD_TEXTS = ("a", "ada@example.com", "text/xml")


class Route(NamedTuple):
    method: str
    rule: str
    body: Any
    query: Any


def routes(app):
    found = [Route(each.method, each.path, each.body, each.query) for each in ROUTES]
    for rule in app.url_map.iter_rules():
        if rule.endpoint.startswith("svix.") and hasattr(view := app.view_functions[rule.endpoint], "serve"):
            [method], hints = rule.methods - {"HEAD", "OPTIONS"}, view.serve.args[0].hints
            found.append(Route(method, rule.rule, hints.get("body"), hints.get("query")))
    return found


def query_names(route):
    return [each.encode_name for each in msgspec.structs.fields(route.query)] if route.query else []


class BadValues:
    """Everything but the bad value is valid, so that a request gets as far as the check of that value.

    An object or a query field that several routes take gets every bad value once, and a few after that.
    """

    def __init__(self, url):
        self._url, self._seen = url, set()

    def texts(self, name):
        is_known = name in self._seen
        self._seen.add(name)
        return BAD_TEXTS[:1] if is_known else BAD_TEXTS

    def good(self, kind, name=""):
        match kind := _options(kind)[0]:
            case inspect.StructType(fields=fields):
                return {each.encode_name: self.good(each.type, each.name) for each in filter(_is_due, fields)}
            case inspect.StrType() if name.endswith("url"):
                return self._url
            case inspect.StrType(pattern=pattern):
                return next(each for each in _GOOD_TEXTS if re.search(pattern or "", each))
            case inspect.LiteralType(values=values):
                return values[0]
            case inspect.DateTimeType():
                return "2020-01-01T00:00:00Z"
            case inspect.CollectionType():
                return []
        return {}

    def bad(self, kind, path="", values=BAD_VALUES):
        """Pairs of a field's path and a value of `kind` that is bad there."""
        yield from ((path, each) for each in values if path)
        for option in _options(kind):
            match option:
                case inspect.StructType(cls=struct, fields=fields):
                    good, inner = self.good(option), BAD_VALUES[:2] if struct in self._seen else BAD_VALUES
                    self._seen.add(struct)
                    for name, field in ((each.encode_name, each) for each in fields):
                        place = f"{path}.{name}".lstrip(".")
                        for at, each in self.bad(field.type, place, inner):
                            yield at, good | {name: each}
                        if name in good:
                            yield place, {other: each for other, each in good.items() if other != name}
                    yield path, good | {"surprise": 1}
                case inspect.CollectionType(item_type=item):
                    yield from ((at, [each]) for at, each in self.bad(item, f"{path}[0]", values))
                case inspect.DictType():
                    yield from ((path, {"a": each}) for each in values)
                    yield from ((path, {each: "a"}) for each in BAD_TEXTS)
                    yield path, dict.fromkeys(map(str, range(100)), "a")


def _is_due(field):
    return field.required or field.name == "url"


def _options(kind):
    if isinstance(kind, inspect.Metadata):
        return _options(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [option for each in kind.types for option in _options(each)]
    return [] if isinstance(kind, inspect.NoneType) else [kind]
