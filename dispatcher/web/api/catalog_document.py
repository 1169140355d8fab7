"""The event catalog as an OpenAPI 3.1 document of `webhooks`, for code generators and docs sites."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from dispatcher.base.pacing import paced
from dispatcher.base.settings import Settings
from dispatcher.contract.documents import encode_exactly, parse_exactly
from dispatcher.views import EventType
from dispatcher.web.api import openapi
from dispatcher.web.api.openapi import Schema

_SCHEMAS = "#/components/schemas/"
_DEFINITIONS = ("$defs", "definitions")
# The keys of these are the author's names, and the values of those are data. Neither is a keyword.
_BY_NAME = (*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies")
_LITERAL = ("const", "enum", "default", "examples", "example")


def document(types: list[EventType], settings: Settings) -> Schema:
    is_raw = settings.default_body_format == "raw"
    schemas: dict[str, Any] = {}
    webhooks = {}
    for each in paced(types):
        name = _free_name(each.name, schemas)
        _add_schema(parse_exactly(bytes(each.schema or b"{}")), name, schemas)
        data = {"$ref": _SCHEMAS + name}
        operation = openapi.webhook(data if is_raw else _envelope(each.name, data))
        if each.example:
            example = each.example if is_raw else _example_envelope(each)
            operation["requestBody"]["content"]["application/json"]["example"] = example
        webhooks[each.name] = {"post": operation | {"operationId": name} | _described(each)}
    changed = max((each.updated_at for each in types), default=None)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"{settings.product_name} webhooks" if settings.product_name else "Webhooks",
            "version": changed.date().isoformat() if changed else "0",
            "description": "Each request is signed as Standard Webhooks specifies.",
        },
        "tags": [{"name": group} for group in sorted({each.group for each in types if each.group})],
        "paths": {},
        "webhooks": webhooks,
        "components": {"schemas": {name: Raw(encode_exactly(each)) for name, each in schemas.items()}},
    }


def _described(entry: EventType) -> Schema:
    described: Schema = {"summary": entry.name, "description": entry.description}
    if entry.group:
        described["tags"] = [entry.group]
    if entry.deprecated:
        described["deprecated"] = True
    if entry.successor:
        notice = f"Deprecated: use `{entry.successor}` instead."
        described |= {
            "x-successor": entry.successor,
            "description": f"{notice}\n\n{entry.description}".strip(),
        }
    return described


def _envelope(event_type: str, data: Schema) -> Schema:
    envelope: Schema = msgspec.json.schema(openapi.Envelope)["$defs"]["Envelope"]
    properties = envelope["properties"] | {
        "type": {"type": "string", "const": event_type},
        "timestamp": {"type": "string", "format": "date-time"},
        "test": {"type": "boolean", "description": "Present on a test event alone."},
        "data": data,
    }
    return {"type": "object", "properties": properties, "required": envelope["required"]}


def _example_envelope(entry: EventType) -> Schema:
    head = {"id": "evt_example", "type": entry.name, "timestamp": "2026-01-31T09:30:00.000Z"}
    return head | {"customer": "example", "data": entry.example}


def _free_name(text: str, taken: dict[str, Any]) -> str:
    """One that suits a code generator: `invoice.paid` becomes InvoicePaid."""
    name = wanted = (
        "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", text)) or "Event"
    )
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}{number}"
    taken[name] = {}
    return name


def _add_schema(schema: Any, name: str, schemas: dict[str, Any]) -> None:
    """Its definitions become components too, since `#` now means the whole document."""
    if not isinstance(schema, dict):
        schemas[name] = {} if schema else {"not": {}}
        return
    parts = list(_subschemas(schema))
    referring = [each for each in parts if isinstance(each.get("$ref"), str)]
    if any(not re.match("#(/|$)", each["$ref"]) for each in referring) or any(
        "$dynamicRef" in each or ("$id" in each and each is not schema) for each in parts
    ):
        schemas[name] = {"$id": f"urn:webhook:{name}", **schema}  # A resource of its own keeps their meaning.
        return
    schema.pop("$id", None)
    schemas[name] = schema
    moved: dict[tuple[str, ...], str] = {}
    for keyword in _DEFINITIONS:
        for key, definition in (
            schema.pop(keyword, {}).items() if isinstance(schema.get(keyword), dict) else ()
        ):
            moved[keyword, key] = _free_name(f"{name} {key}", schemas)
            schemas[moved[keyword, key]] = definition
    for each in referring:
        steps = each["$ref"].split("/")[1:]
        start = tuple(unquote(step).replace("~1", "/").replace("~0", "~") for step in steps[:2])
        each["$ref"] = _SCHEMAS + "/".join([moved[start], *steps[2:]] if start in moved else [name, *steps])


def _subschemas(node: Any) -> Iterator[Schema]:
    if isinstance(node, list):
        for each in node:
            yield from _subschemas(each)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in _BY_NAME and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif keyword not in _LITERAL:
                yield from _subschemas(value)
