"""Says in plain words which rule of a JSON Schema was broken. It never quotes a value of the data."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import Any

from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from dispatcher.contract.documents import encode_exactly, parse_exactly
from dispatcher.contract.text import either, numeral, plural

_LONGEST_QUOTE = 200
_MOST_LISTED = 20
_MOST_FORMS = 5
_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_FORMATS = {
    "date-time": "a time such as 2026-01-31T09:30:00Z",
    "date": "a date such as 2026-01-31",
    "time": "a time of day such as 09:30:00Z",
    "duration": "a duration such as PT30M",
    "email": "an e-mail address",
    "hostname": "a host name",
    "ipv4": "an IPv4 address",
    "ipv6": "an IPv6 address",
    "uri": "a full URL",
    "uri-reference": "a URL or a part of one",
    "uuid": "a UUID",
    "regex": "a regular expression",
}
_BOUNDS = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "more than",
    "exclusiveMaximum": "less than",
    "multipleOf": "a multiple of",
}
_SIZES = {
    "minLength": ("at least", "character"),
    "maxLength": ("at most", "character"),
    "minItems": ("at least", "item"),
    "maxItems": ("at most", "item"),
    "additionalItems": ("at most", "item"),
    "minProperties": ("at least", "field"),
    "maxProperties": ("at most", "field"),
}
# Where a schema is `false`, by the keyword that holds it.
_NOTHING_ALLOWED = {"additionalProperties": "must have no fields", "propertyNames": "must have no fields"}


def broken_rule(error: ValidationError, schema: bytes, depth: int = 0) -> str:
    """Continues "it", as in "must be at most 10". `schema` is the one that has the rule."""
    kind, keyword = error.kind, error.kind.name
    if keyword in _BOUNDS:
        return f"must be {_BOUNDS[keyword]} {_written(kind.value)}"
    if keyword in _SIZES:
        return f"must have {_SIZES[keyword][0]} {plural(kind.value, _SIZES[keyword][1])}"
    match kind:
        case Kind.Type(types):
            return f"must be {_types(types)}"
        case Kind.Constant(value):
            return f"must be {_written(value)}"
        case Kind.Enum(options) if options:
            return f"must be one of {_listed(options)}"
        case Kind.Format(name):
            return f"must be {_FORMATS.get(name, f'in the format {_written(name)}')}"
        case Kind.ContentEncoding(name) | Kind.ContentMediaType(name):
            return f"must be written as {_written(name)}"
        case Kind.Pattern(pattern):
            # Without a description, the author's own pattern is all that says what is needed.
            if isinstance(description := _holder(error, schema).get("description"), str):
                return f"must be written as the schema describes: {_written(description)}"
            return f"must fit the pattern `{pattern[:_LONGEST_QUOTE]}`"
        case Kind.Required(name):
            return f"must have the field {_written(name)}"
        case Kind.AdditionalProperties(names) | Kind.UnevaluatedProperties(names):
            return f"has {plural(len(names), 'field')} that the schema does not allow: {_listed(names)}"
        case Kind.PropertyNames(inner):
            return f"has a field whose name {broken_rule(inner, schema, depth)}"
        case Kind.UnevaluatedItems(items):
            return f"has {plural(len(items), 'item')} that the schema does not allow"
        case Kind.UniqueItems():
            return "must not have the same item twice"
        case Kind.Contains():
            return f"must have {_contained(error, schema)} of the kind that the schema asks for"
        case Kind.AnyOf(forms) | Kind.OneOfNotValid(forms):
            return _any_form(error, forms, schema, depth)
        case Kind.OneOfMultipleValid(forms):
            fitting = [number for number, errors in enumerate(forms, 1) if not errors]
            return f"must fit only one of the allowed forms, but fits forms {_listed(fitting)}"
        case Kind.Not(ruled_out):
            return _not(ruled_out)
        case Kind.FalseSchema() | Kind.Enum():
            return _NOTHING_ALLOWED.get(str((error.schema_path or [""])[-1]), "is not allowed")
        case Kind.Referencing(reason):
            quoted = re.search(r"'(.*?)'", reason.message)
            return f"refers to {_written(quoted[1]) if quoted else 'something'}, which is not inside it"
        case Kind.BacktrackLimitExceeded() | Kind.RegexEngineFailure():
            return "takes too long to check against the schema's pattern"
    return "does not have the form that the schema asks for"


def path(root: str, steps: Iterable[str | int]) -> str:
    joined = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return root + joined[:300]


def _any_form(error: ValidationError, forms: list[list[ValidationError]], schema: bytes, depth: int) -> str:
    """Names the first error under each form, since fixing any one of them may be enough."""
    if depth > 1:
        return "must fit one of the forms that the schema allows"
    errors: dict[tuple[str, str], None] = {}
    for first, *_ in filter(None, forms[:_MOST_FORMS]):
        inside = path("", first.instance_path[len(error.instance_path) :]).removeprefix(".")
        errors[inside, broken_rule(first, schema, depth + 1)] = None
    others = [f"fit another of the {len(forms)} allowed forms"] * (len(forms) > _MOST_FORMS)
    if all(not inside and rule.startswith("must ") for inside, rule in errors):
        return "must " + ", or ".join([*(rule.removeprefix("must ") for _, rule in errors), *others])
    choices = [f"`{inside}` {rule}" if inside else f"it {rule}" for inside, rule in errors]
    choices += [f"it may {each}" for each in others]
    return f"fits none of the allowed forms: {'; or '.join(choices)}"


def _contained(error: ValidationError, schema: bytes) -> str:
    keyword = error.schema_path[-1]
    count = 1 if keyword == "contains" else _holder(error, schema).get(keyword)
    limit, vaguely = ("at most", "fewer") if keyword == "maxContains" else ("at least", "more")
    return f"{vaguely} items" if count is None else f"{limit} {plural(int(count), 'item')}"


def _not(ruled_out: Any) -> str:
    rules = ruled_out if isinstance(ruled_out, dict) else {}
    match [each for each in rules.items() if each[0] not in ("title", "description", "$comment")]:
        case []:
            return "is not allowed"
        case [("const", value)]:
            return f"must not be {_written(value)}"
        case [("enum", values)]:
            return f"must not be any of {_listed(values)}"
        case [("type", types)]:
            return f"must not be {_types([types] if isinstance(types, str) else types)}"
        case [("required", [name])]:
            return f"must not have the field {_written(name)}"
        case [("required", [_, *_] as names)]:
            return f"must not have all of the fields {_listed(names)}"
    described = f": {_written(rules['description'])}" if "description" in rules else ""
    return f"has a form that the schema rules out{described}"


def _holder(error: ValidationError, schema: bytes) -> dict[Any, Any]:
    """The part of the schema that has the broken keyword. Below an `$id` it may not be found."""
    *steps, keyword = error.schema_path
    try:
        found = reduce(getitem, steps, parse_exactly(schema))
        rule = found[keyword]
    except (LookupError, TypeError):
        return {}
    return dict(found) if keyword != "pattern" or rule == error.kind.value else {}


def _types(names: list[str]) -> str:
    return either(words for name, words in _TYPES.items() if name in names)


def _listed(values: list[Any]) -> str:
    more = f" and {len(values) - _MOST_LISTED:,} more" if len(values) > _MOST_LISTED else ""
    return ", ".join(map(_written, values[:_MOST_LISTED])) + more


def _written(value: Any) -> str:
    text = numeral(value) if type(value) in (int, float, Decimal) else encode_exactly(value).decode()
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
