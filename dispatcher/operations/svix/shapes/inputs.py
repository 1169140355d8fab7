"""The bodies of Svix's API. Its 1.x SDKs spell two fields differently: `filterTypes` and `rateLimit`."""

import hashlib
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, Raw, UnsetType, field
from msgspec.structs import replace

from dispatcher import views
from dispatcher.common import clock
from dispatcher.common.errors import Invalid
from dispatcher.contract import inputs, signing
from dispatcher.contract.fields import (
    SECONDS,
    Channel,
    Channels,
    ContentType,
    Description,
    EventType,
    FeatureFlags,
    Headers,
    Line,
    Markdown,
    Metadata,
    RateLimit,
    Secret,
    Time,
    TypePattern,
    Uid,
    Url,
)
from dispatcher.contract.inputs import Input
from dispatcher.engine import svix_notices
from dispatcher.operations.catalog.catalog import as_change, latest_version
from dispatcher.operations.svix.shapes.queries import Status, StatusClass

Capability = Literal[
    "ViewBase",
    "ViewEndpointSecret",
    "ManageEndpointSecret",
    "ManageTransformations",
    "CreateAttempts",
    "ManageEndpoint",
]
SomeTypes = Annotated[list[TypePattern], Meta(min_length=1, max_length=500)]
SomeChannels = Annotated[Channels, Meta(min_length=1)]
Schemas = dict[str, Raw]

_WEEK = 7 * 86400
_HMAC_BLOCK_BYTES = 64


class Body(Input, kw_only=True, rename="camel"):
    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not UNSET}

    def either(self, ours: str, name: str, older: str) -> dict[str, Any]:
        """A field that has two spellings."""
        values = list(self.given(name, older).values())
        if len(values) == 2 and None not in values and values[0] != values[1]:
            raise Invalid("differs from its older spelling. Send one of them.", field=name)
        return {ours: values[0] or values[-1]} if values else {}


class ApplicationPatch(Body, kw_only=True):
    name: Line | UnsetType = UNSET
    uid: Uid | UnsetType | None = UNSET
    metadata: Metadata | UnsetType | None = UNSET
    throttle_rate: RateLimit | UnsetType | None = UNSET
    rate_limit: RateLimit | UnsetType | None = UNSET

    def values(self) -> dict[str, Any]:
        values = self.given("name", "uid", "metadata")
        values |= self.either("rate_limit", "throttle_rate", "rate_limit")
        return {name: value or None for name, value in values.items()}


class ApplicationIn(ApplicationPatch, kw_only=True):
    name: Line

    def values(self) -> dict[str, Any]:
        return dict.fromkeys(["uid", "metadata", "rate_limit"]) | super().values()


class EndpointPatch(Body, kw_only=True):
    url: Url | UnsetType = UNSET
    description: Description | UnsetType | None = UNSET
    uid: Uid | UnsetType | None = UNSET
    disabled: bool | UnsetType | None = UNSET
    event_types: SomeTypes | UnsetType | None = UNSET
    filter_types: SomeTypes | UnsetType | None = UNSET
    channels: SomeChannels | UnsetType | None = UNSET
    metadata: Metadata | UnsetType | None = UNSET
    throttle_rate: RateLimit | UnsetType | None = UNSET
    rate_limit: RateLimit | UnsetType | None = UNSET
    # Svix has retired it, and it asks for nothing.
    version: int | None = None

    def values(self) -> dict[str, Any]:
        return (
            self.given("url", "description", "uid", "channels", "metadata", "disabled")
            | self.either("event_types", "event_types", "filter_types")
            | self.either("rate_limit", "throttle_rate", "rate_limit")
        )

    def change(self, current: views.Endpoint) -> inputs.EndpointChange:
        """Svix knows no pause, so one stays unless the endpoint is disabled."""
        values = without_same_rate(self.values(), current.rate_limit)
        if (disabled := values.pop("disabled", None)) not in (None, current.status == "disabled"):
            values["status"] = "disabled" if disabled else "active"
        return inputs.EndpointChange(**values)


class EndpointUpdate(EndpointPatch, kw_only=True):
    url: Url

    def values(self) -> dict[str, Any]:
        absent = dict.fromkeys(["description", "uid", "channels", "metadata", "event_types", "rate_limit"])
        return absent | super().values() | {"disabled": self.disabled is True}

    def new(self, customer: str) -> inputs.NewEndpoint:
        values = self.values()
        if customer == inputs.SYSTEM_CUSTOMER:  # An endpoint for operational webhooks.
            values["channels"] = [svix_notices.CHANNEL]
        return inputs.NewEndpoint(
            customer=customer,
            status="disabled" if values.pop("disabled") else "active",
            body_format="raw",
            header_prefix="svix",
            retry_client_errors=True,
            **values,
        )


class EndpointIn(EndpointUpdate, kw_only=True):
    secret: Secret | None = None
    headers: Headers | None = None

    def values(self) -> dict[str, Any]:
        return super().values() | {"secret": standard_secret(self.secret, "secret"), "headers": self.headers}


class HeadersIn(Body, kw_only=True):
    headers: dict[str, str]


class HeadersPatch(Body, kw_only=True):
    headers: dict[str, str | None] = {}
    delete_headers: list[str] | None = None


class RotationIn(Body, kw_only=True):
    key: Secret | None = None
    grace_period_seconds: Annotated[int, Meta(ge=0, le=_WEEK), SECONDS] | None = None

    def rotation(self) -> inputs.Rotation:
        overlap = {} if self.grace_period_seconds is None else {"overlap": self.grace_period_seconds}
        return inputs.Rotation(secret=standard_secret(self.key, "key"), **overlap)


class RecoverIn(Body, kw_only=True):
    since: Time
    until: Time | None = None


class BulkReplayIn(RecoverIn, kw_only=True):
    event_types: SomeTypes | None = None
    channel: Channel | None = None
    tag: Line | None = None
    status: Status | None = None
    status_code_class: StatusClass | None = None


class ExampleIn(Body, kw_only=True):
    event_type: EventType
    example_index: Annotated[int, Meta(ge=0)] | None = None
    payload: Raw = field(default_factory=Raw)


class _TransformationsParams(Body, kw_only=True, forbid_unknown_fields=False):
    """It may hold anything. The SDKs put a raw payload in it, and that payload's content type."""

    raw_payload: str | None = None
    headers: Any = None

    def content_type(self) -> str | None:
        headers = self.headers if isinstance(self.headers, dict) else {}
        given = next((value for name, value in headers.items() if name.lower() == "content-type"), None)
        try:
            return None if given is None else str(msgspec.convert(given, ContentType))
        except msgspec.ValidationError:
            raise Invalid(
                "must be a media type, such as text/xml.", field="transformationsParams.headers.content-type"
            ) from None


class MessageIn(Body, kw_only=True):
    event_type: EventType
    payload: Raw
    event_id: Uid | None = None
    channels: SomeChannels | None = None
    tags: Annotated[list[Line], Meta(max_length=10)] | None = None
    application: ApplicationIn | None = None
    deliver_at: Time | None = None
    payload_retention_period: Annotated[int, Meta(ge=1, le=90)] | None = None
    payload_retention_hours: Annotated[int, Meta(ge=1, le=2160)] | None = None
    transformations_params: _TransformationsParams | None = None

    def new(self, idempotency_key: str | None, retention_days: float) -> inputs.NewEvent:
        """Its customer is yet to be filled in."""
        # Some SDKs send the default period beside the hours.
        if self.payload_retention_hours and self.payload_retention_period not in (None, 90):
            raise Invalid("cannot go with `payloadRetentionPeriod`.", field="payloadRetentionHours")
        hours = self.payload_retention_hours or 24 * (self.payload_retention_period or retention_days)
        data, content_type = self._data()
        return inputs.NewEvent(
            customer="",
            type=self.event_type,
            data=data,
            content_type=content_type,
            idempotency_key=idempotency_key,
            uid=self.event_id,
            references=self.tags,
            channels=self.channels,
            deliver_at=self.deliver_at,
            erase_at=clock.after(hours * 3600) if hours < 24 * retention_days else None,
        )

    def _data(self) -> tuple[Raw, str | None]:
        raw = self.transformations_params or _TransformationsParams()
        content_type = raw.content_type()
        if raw.raw_payload is None and not bytes(self.payload).startswith(b"{"):
            raise Invalid("must be an object.", field="payload")
        if raw.raw_payload is None and content_type is None:
            return self.payload, None
        text = bytes(self.payload).decode() if raw.raw_payload is None else raw.raw_payload
        if content_type in (None, "application/json"):
            # JSON stays JSON, so that filters can read it.
            with suppress(msgspec.DecodeError, RecursionError):
                msgspec.json.decode(text, type=Raw)
                return Raw(text.encode()), None
        return Raw(msgspec.json.encode(text)), content_type or "application/json"


class EventTypePatch(Body, kw_only=True):
    description: Markdown | UnsetType = UNSET
    archived: bool | UnsetType | None = UNSET
    deprecated: bool | UnsetType | None = UNSET
    schemas: Schemas | UnsetType | None = UNSET
    group_name: Line | UnsetType | None = UNSET
    feature_flags: FeatureFlags | UnsetType | None = UNSET
    feature_flag: Uid | UnsetType | None = UNSET

    def values(self) -> dict[str, Any]:
        values = self.given("description", "schemas")
        values |= {name: bool(value) for name, value in self.given("archived", "deprecated").items()}
        if self.group_name is not UNSET:
            values["group"] = self.group_name
        if self.given("feature_flags", "feature_flag"):
            flags = [*(self.feature_flags or ()), *([self.feature_flag] if self.feature_flag else ())]
            values["feature_flags"] = list(dict.fromkeys(flags)) or None
        return values

    def change(self, current: views.EventType | None) -> inputs.EventTypeChange:
        change, values = as_change(current), self.values()
        if "schemas" in values and (schemas := values.pop("schemas")) != (current and schemas_of(current)):
            latest = schemas[latest_version(schemas)] if schemas else Raw()
            values |= {"schema": latest, "svix_schemas": Raw(msgspec.json.encode(schemas))}
            # An example from our own API, for which Svix's has no name, stays until a schema brings one.
            if (examples := examples_in(latest)) or change.example in examples_in(change.schema):
                values["example"] = next(iter(examples), Raw())
        if values.get("deprecated") is False:
            values["successor"] = None
        return replace(change, **values)


class EventTypeUpdate(EventTypePatch, kw_only=True):
    description: Markdown

    def values(self) -> dict[str, Any]:
        absent = dict.fromkeys(["schemas", "group", "feature_flags"])
        return absent | {"archived": False, "deprecated": False} | super().values()


class EventTypeIn(EventTypeUpdate, kw_only=True):
    name: EventType


class PortalAccessIn(Body, kw_only=True):
    application: ApplicationIn | None = None
    read_only: bool | None = None
    capabilities: Annotated[list[Capability], Meta(min_length=1)] | None = None
    feature_flags: FeatureFlags | None = None
    expiry: Annotated[int, Meta(ge=1, le=_WEEK), SECONDS] | None = None
    session_id: Line | None = None

    def link(self) -> inputs.NewPortalLink:
        wanted = set(self.capabilities or get_args(Capability))
        if wanted != {"ViewBase"} and not wanted >= set(get_args(Capability)) - {"ManageTransformations"}:
            raise Invalid(
                "is not supported, except as `ViewBase` alone or as all of them.", field="capabilities"
            )
        read_only = bool(self.read_only) or wanted == {"ViewBase"}
        return inputs.NewPortalLink(
            expires_in=self.expiry or _WEEK, read_only=read_only, feature_flags=self.feature_flags
        )


class ExpiryIn(Body, kw_only=True):
    expiry: Annotated[int, Meta(ge=0, le=30 * 86400), SECONDS] | None = None
    session_ids: Annotated[list[Line], Meta(max_length=1000)] | None = None


class _WithExamples(msgspec.Struct):
    examples: list[Raw]


def whole_rate(per_second: float | None) -> int | None:
    """Svix's SDKs take only whole numbers."""
    return max(1, round(per_second)) if per_second else None


def without_same_rate(values: dict[str, Any], current: float | None) -> dict[str, Any]:
    """A rate that is sent back as it was read must not lose its fraction."""
    return {
        name: value for name, value in values.items() if (name, value) != ("rate_limit", whole_rate(current))
    }


def schemas_of(entry: views.EventType | inputs.EventTypeChange) -> Schemas | None:
    if entry.svix_schemas:
        return msgspec.json.decode(entry.svix_schemas, type=Schemas)
    return {"1": entry.schema} if entry.schema else None


def examples_in(schema: Raw) -> list[Raw]:
    try:
        return msgspec.json.decode(schema, type=_WithExamples).examples
    except msgspec.DecodeError:
        return []


def standard_secret(given: str | None, field: str) -> str | None:
    """Svix takes a secret without its prefix, and keys that are longer than the standard allows."""
    if given is None:
        return None
    try:
        key = signing.decode_key(signing.SECRET_PREFIX, given.strip())
    except ValueError:
        raise Invalid(
            "must be base64, after `whsec_` or alone. Asymmetric keys are not supported.", field=field
        ) from None
    # HMAC itself replaces a longer key by its hash, so the signatures are the same.
    return signing.encode_key(
        signing.SECRET_PREFIX, hashlib.sha256(key).digest() if len(key) > _HMAC_BLOCK_BYTES else key
    )
