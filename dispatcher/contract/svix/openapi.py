"""Reads event types from the `webhooks` of an OpenAPI document."""

import io
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from dispatcher.base import pacing
from dispatcher.base.errors import Invalid, Malformed, Problem, TooLarge
from dispatcher.contract import documents
from dispatcher.contract.svix.inputs import EventTypeIn, OpenApiIn

# YAML's aliases, and components that many schemas share, make a small document large.
_MOST_BYTES = 16 << 20
_TOO_LARGE = "The document's schemas add up to more than 16 MiB. Import fewer types at once."
_COMPONENT = re.compile(rb'("\$ref":"#/)components/schemas/([^"/]+)')


class _Media(msgspec.Struct):
    schema: dict[str, Any] = {}
    example: Any = None


class _RequestBody(msgspec.Struct):
    content: dict[str, _Media] = {}
    reference: str | None = msgspec.field(name="$ref", default=None)


class _Operation(msgspec.Struct, rename="camel"):
    description: str = ""
    summary: str = ""
    deprecated: bool = False
    request_body: _RequestBody = msgspec.field(default_factory=_RequestBody)
    group: str | None = msgspec.field(name="x-svix-group-name", default=None)
    flag: str | None = msgspec.field(name="x-svix-feature-flag", default=None)
    flags: list[str] | None = msgspec.field(name="x-svix-feature-flags", default=None)


class _Webhook(msgspec.Struct):
    post: _Operation


class _Components(msgspec.Struct, rename="camel"):
    schemas: dict[str, Any] = {}
    request_bodies: dict[str, _RequestBody] = {}


class _Document(msgspec.Struct):
    webhooks: dict[str, _Webhook] = {}
    older_webhooks: dict[str, _Webhook] = msgspec.field(name="x-webhooks", default_factory=dict)
    components: _Components = msgspec.field(default_factory=_Components)


class _Paced(io.StringIO):
    def read(self, size: int | None = -1, /) -> str:
        pacing.step_aside()
        return super().read(size)


def event_types(given: OpenApiIn) -> list[EventTypeIn]:
    document = documents.decode(_as_json(given), _Document)
    found, size = [], 0
    for name, webhook in pacing.paced((document.older_webhooks | document.webhooks).items()):
        entry = msgspec.json.encode(_entry(name, webhook.post, document.components))
        if (size := size + len(entry)) > _MOST_BYTES:
            raise TooLarge(_TOO_LARGE)
        try:
            found.append(documents.decode(entry, EventTypeIn))
        except Problem as problem:
            raise problem.within(f"spec.webhooks.{name[:128]}") from None
    if not found:
        raise Invalid("has no `webhooks` or `x-webhooks`.", field="spec")
    return found


def _as_json(given: OpenApiIn) -> bytes:
    if (given.spec is None) == (given.spec_raw is None):
        raise Invalid("is required, or else `specRaw`, but not both.", field="spec")
    if given.spec_raw is None:
        return msgspec.json.encode(given.spec)
    try:  # JSON with tabs is not YAML.
        return bytes(documents.decode(given.spec_raw.encode(), msgspec.Raw))
    except Malformed:
        pass
    try:
        parsed, size = yaml.safe_load(_Paced(given.spec_raw)), 0
        if any((size := size + each) > _MOST_BYTES for each in pacing.paced(_sizes(parsed))):
            raise TooLarge(_TOO_LARGE)
        return msgspec.json.encode(parsed)
    except (
        yaml.YAMLError,
        RecursionError,
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        OverflowError,
    ) as error:
        raise Invalid(
            f"is neither JSON nor YAML: {' '.join(str(error).split())[:300]}", field="specRaw"
        ) from None


def _sizes(value: Any) -> Iterator[int]:
    waiting = [value]
    while waiting:
        each = waiting.pop()
        parts = (
            [*each, *each.values()]
            if isinstance(each, dict)
            else each
            if isinstance(each, list | tuple)
            else []
        )
        waiting += parts
        yield len(each) if isinstance(each, str | bytes) else 1 + 16 * len(parts)


def _entry(name: str, operation: _Operation, components: _Components) -> dict[str, Any]:
    body = operation.request_body
    if body.reference:
        body = components.request_bodies.get(body.reference.rpartition("/")[2], body)
    media = next((each for kind, each in body.content.items() if "json" in kind), _Media())
    return {
        "name": name,
        "description": operation.description or operation.summary,
        "deprecated": operation.deprecated,
        "groupName": operation.group,
        "featureFlags": operation.flags or ([operation.flag] if operation.flag else None),
        "schemas": {"1": _standalone(media, components.schemas)} if media.schema else None,
    }


def _standalone(media: _Media, components: dict[str, Any]) -> msgspec.Raw:
    """The schema with the components that it refers to, which may refer to each other, as its definitions."""
    named = components.get(str(media.schema.get("$ref")).removeprefix("#/components/schemas/"))
    schema = dict(named if isinstance(named, dict) else media.schema)
    if example := media.example or schema.get("example"):
        schema.setdefault("examples", [example])
    definitions, waiting = {}, [schema]
    while waiting:
        for _, target in _COMPONENT.findall(msgspec.json.encode(waiting.pop())):
            if (key := target.decode()) in components and key not in definitions:
                definitions[key] = components[key]
                waiting.append(components[key])
    whole = schema | {"definitions": definitions} if definitions else schema
    return msgspec.Raw(_COMPONENT.sub(rb"\1definitions/\2", msgspec.json.encode(whole)))
