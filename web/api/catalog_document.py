"""The event catalog as an OpenAPI 3.1 document of `webhooks`, for code generators and docs sites."""

import re
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from dispatcher.common.pacing import paced
from dispatcher.common.settings import Settings
from dispatcher.contract.documents import encode_exactly, parse_exactly
from dispatcher.engine.access import Actor
from dispatcher.operations.catalog import catalog
from dispatcher.operations.catalog.schemas import DEFINITIONS, pointer_steps, subschemas
from dispatcher.views import EventType
from dispatcher.web.api import openapi
from dispatcher.web.api.openapi import Schema
from dispatcher.web.catalog_cache import CatalogCache
from dispatcher.web.context import services

_SCHEMAS = "#/components/schemas/"
_documents = CatalogCache(32 << 20)


def encoded(actor: Actor, *, is_indented: bool = False) -> bytes:
    """Of the types that are published, or that the actor's feature flags offer."""
    actor.require("read")

    def make() -> bytes:
        body = msgspec.json.encode(document(catalog.list_published(services(), actor), services().settings))
        return msgspec.json.format(body) if is_indented else body

    return _documents.get((frozenset(actor.feature_flags), is_indented), make)


def document(types: list[EventType], settings: Settings) -> Schema:
    is_raw = settings.default_body_format == "raw"
    schemas: dict[str, Raw] = {}
    webhooks = {}
    for each in paced(types):
        name = _free_name(each.name, schemas)
        original = _add_schema(parse_exactly(bytes(each.schema or b"{}")), name, schemas)
        data = {"$ref": _SCHEMAS + name}
        operation = openapi.webhook(data if is_raw else _envelope(each.name, data))
        if each.example:
            example = each.example if is_raw else _example_envelope(each)
            operation["requestBody"]["content"]["application/json"]["example"] = example
        if each.schema:
            operation["x-catalog-schema"] = {"enforced": each.enforced, **original}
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
        "components": {"schemas": schemas},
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
            "description": f"{notice}\n\n{entry.description}" if entry.description else notice,
        }
    return described


@cache
def _any_envelope() -> Schema:
    envelope: Schema = msgspec.json.schema(openapi.Envelope)["$defs"]["Envelope"]
    return envelope


def _envelope(event_type: str, data: Schema) -> Schema:
    envelope = _any_envelope()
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


def _free_name(text: str, taken: dict[str, Raw]) -> str:
    """One that suits a code generator: `invoice.paid` becomes InvoicePaid."""
    name = wanted = (
        "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", text)) or "Event"
    )
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}{number}"
    taken[name] = Raw()
    return name


def _add_schema(schema: Any, name: str, schemas: dict[str, Raw]) -> Schema:
    """Its definitions become components too, since `#` now means the whole document.

    Returns what an import needs to put the schema together again.
    """
    if not isinstance(schema, dict):
        schemas[name] = Raw(b"{}" if schema else b'{"not":{}}')
        return {}
    original = {"id": schema["$id"]} if "$id" in schema else {}
    parts = list(paced(subschemas(schema)))
    referring = [each for each in parts if isinstance(each.get("$ref"), str)]
    if any(not re.match("#(/|$)", each["$ref"]) for each in referring) or any(
        "$dynamicRef" in each or ("$id" in each and each is not schema) for each in parts
    ):
        # A resource of its own keeps their meaning.
        schemas[name] = Raw(encode_exactly({"$id": f"urn:webhook:{name}", **schema}))
        return original
    schema.pop("$id", None)
    dialect = {"$schema": schema["$schema"]} if "$schema" in schema else {}
    moved: dict[tuple[str, ...], str] = {}
    components = {name: schema}
    for keyword in DEFINITIONS:
        for key, definition in schema.pop(keyword).items() if isinstance(schema.get(keyword), dict) else ():
            moved[keyword, key] = _free_name(f"{name} {key}", schemas)
            components[moved[keyword, key]] = definition
    for each in referring:
        steps, start = each["$ref"].split("/")[1:], tuple(pointer_steps(each["$ref"])[:2])
        each["$ref"] = _SCHEMAS + "/".join([moved[start], *steps[2:]] if start in moved else [name, *steps])
    for key, each in components.items():
        schemas[key] = Raw(encode_exactly(dialect | each if isinstance(each, dict) else each))
    return original | ({"definitions": {key: place for place, key in moved.items()}} if moved else {})
