"""JSON Schema checks. A schema never fetches anything, and a fault never quotes the value."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

from dispatcher.common.errors import Invalid
from dispatcher.contract.documents import parse_exactly
from dispatcher.operations.catalog.schema_messages import broken_rule, path

DEFINITIONS = ("$defs", "definitions")
# The keys of these are the author's names, and the values of those are data. Neither is a keyword.
BY_NAME = (*DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies")
_LITERAL = ("const", "enum", "default", "examples", "example")
_LONGEST_RULE = 1000
_NO_SCHEMA = b"{}"


def compiled(schema: bytes) -> jsonschema_rs.Validator:
    """Resolves every `$ref` now, so a schema that is accepted cannot fail later."""
    parsed = parse_exactly(schema)
    if not isinstance(parsed, dict | bool):
        raise Invalid("must be a JSON Schema, which is an object.", code="invalid_schema", field="schema")
    try:
        return jsonschema_rs.validator_for(parsed, offline=True, mask="the value")
    except jsonschema_rs.ValidationError as error:
        # The rule that is broken is the draft's own, so `schema` has no description of it.
        detail = f"is not valid JSON Schema: it {broken_rule(error, _NO_SCHEMA)[:_LONGEST_RULE]}."
        if error.kind.name == "$ref":
            detail += " Nothing is fetched: put what it refers to under `$defs`."
        raise Invalid(detail, code="invalid_schema", field=path("schema", error.instance_path)) from None


# Only schemas that check something are kept, since a large one takes megabytes.
_validator = lru_cache(maxsize=1000)(compiled)


def check(schema: bytes, value: Any, event_type: str, field: str) -> None:
    """`value` comes from `parse_exactly`, and `field` is its name in the request."""
    try:
        _validator(schema).validate(value)
    except jsonschema_rs.ValidationError as error:
        raise Invalid(
            f"breaks the schema of `{event_type}`: it {broken_rule(error, schema)[:_LONGEST_RULE]}.",
            code="schema_violation",
            field=path(field, error.instance_path),
        ) from None


def subschemas(node: Any) -> Iterator[dict[str, Any]]:
    """The schema itself, and every object in it that may be one."""
    if isinstance(node, list):
        for each in node:
            yield from subschemas(each)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in BY_NAME and isinstance(value, dict):
                yield from subschemas(list(value.values()))
            elif keyword not in _LITERAL:
                yield from subschemas(value)


def pointer(*steps: str) -> str:
    """A `$ref` to a place in the same schema."""
    escaped = (quote(each.replace("~", "~0").replace("/", "~1"), safe="$") for each in steps)
    return "/".join(["#", *escaped])


def pointer_steps(reference: str) -> list[str]:
    return [each.replace("~1", "/").replace("~0", "~") for each in unquote(reference).split("/")[1:]]
