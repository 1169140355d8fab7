"""JSON Schema checks. A schema never fetches anything, and a fault never quotes the value."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import jsonschema_rs

from dispatcher.base.errors import Invalid
from dispatcher.contract.documents import parse_exactly

_LONGEST_QUOTE = 300


@lru_cache(maxsize=1000)
def compiled(schema: bytes) -> jsonschema_rs.Validator:
    """Resolves every `$ref` now, so a schema that is accepted cannot fail later."""
    parsed = parse_exactly(schema)
    if not isinstance(parsed, dict | bool):
        raise Invalid("must be a JSON Schema, which is an object.", code="invalid_schema", field="schema")
    try:
        return jsonschema_rs.validator_for(parsed, offline=True, mask="the value")
    except jsonschema_rs.ValidationError as error:
        detail = f"is not valid JSON Schema: {error.message[:_LONGEST_QUOTE]}."
        if error.kind.name == "$ref":
            detail += " Nothing is fetched: put what it refers to under `$defs`."
        raise Invalid(detail, code="invalid_schema", field=_path("schema", error.instance_path)) from None


def check(schema: bytes, value: Any, event_type: str, field: str) -> None:
    """`value` comes from `parse_exactly`, and `field` is its name in the request."""
    try:
        compiled(schema).validate(value)
    except jsonschema_rs.ValidationError as error:
        raise Invalid(
            f"breaks the schema of `{event_type}`: {error.message[:_LONGEST_QUOTE]}.",
            code="schema_violation",
            field=_path(field, error.instance_path),
        ) from None


def _path(root: str, steps: Iterable[str | int]) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return root + path[:_LONGEST_QUOTE]
