"""What callers may send. These types validate the API, the pages and the CLI, and describe OpenAPI."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from dispatcher.base.errors import Invalid, TooLarge
from dispatcher.contract.documents import check_depth
from dispatcher.contract.signing import LegacyStyle, Scheme

MAX_EVENT_BYTES = 1 << 20
MAX_BATCH_BYTES = 10 << 20
MAX_BATCH_EVENTS = 500
SYSTEM_CUSTOMER = "_system"
MASK = "***"

# Python's `$` alone also matches before a last newline.
_END = r"(?!\n)$"


def _text(longest: int, shortest: int = 1) -> Meta:
    return Meta(
        min_length=shortest,
        max_length=longest,
        pattern=rf"^[^\x00-\x1f\x7f]*{_END}",
        description=f"Use {shortest} to {longest} characters, none of them a control character.",
    )


CustomerId = Annotated[
    str,
    Meta(
        max_length=128,
        pattern=rf"^\.*[A-Za-z0-9_:@|-][A-Za-z0-9_.:@|-]*{_END}",
        description="Use 1 to 128 of A-Z a-z 0-9 _ . : @ | - and not only full stops.",
    ),
]
EventType = Annotated[
    str,
    Meta(pattern=rf"^[A-Za-z0-9_.:/-]{{1,128}}{_END}", description="Use 1 to 128 of A-Z a-z 0-9 _ . : / -"),
]
TypePattern = Annotated[
    str,
    Meta(
        pattern=rf"^[A-Za-z0-9_.:/-]{{0,127}}[A-Za-z0-9_.:/*-]{_END}",
        description="Use an event type, or the start of one and a last *, such as invoice.*",
    ),
]
Id = Annotated[
    str, Meta(pattern=rf"^[A-Za-z0-9_-]{{1,64}}{_END}", description="Use 1 to 64 of A-Z a-z 0-9 _ -")
]
Line = Annotated[str, _text(255)]
Description = Annotated[
    str,
    Meta(max_length=1000, pattern=rf"^[^\x00]*{_END}", description="Use up to 1000 characters, without NUL."),
]
Time = Annotated[
    datetime, Meta(tz=True, description="Use RFC 3339 with an offset, such as 2026-01-31T09:30:00Z.")
]
Url = Annotated[str, Meta(max_length=2048, description="An https:// URL; user:password@ means Basic auth.")]
RateLimit = Annotated[float, Meta(ge=0.0001, le=100_000, description="Requests a second, evenly spaced.")]
Concurrency = Annotated[int, Meta(ge=1, le=500, description="Requests in flight at once, from 1 to 500.")]
TypePatterns = Annotated[list[TypePattern], Meta(max_length=500)]
Headers = Annotated[dict[str, Annotated[str, Meta(max_length=4096)]], Meta(max_length=20)]
Secret = Annotated[str, _text(512)]
SigningSecret = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=512,
        description="Use `whsec_` and the base64 of 24 to 64 bytes; for `v2a`, `whsk_` and that of 32 bytes.",
    ),
]
EndpointStatus = Literal["active", "paused", "disabled"]
DeliveryStatus = Literal["pending", "succeeded", "failed", "skipped", "cancelled"]
BodyFormat = Literal["envelope", "raw"]
KeyScope = Literal["admin", "emit", "customer"]
StaffRole = Literal["viewer", "support", "admin"]
Recoverable = Literal["failed", "skipped", "cancelled", "succeeded", "unrouted", "pending"]
Progress = Literal["pending", "succeeded", "failed"]
Scalar = str | int | float | bool | None

_EARLIEST, _LATEST = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


def _check_year(moment: datetime | None, field: str) -> None:
    if moment and not _EARLIEST <= moment <= _LATEST:
        raise Invalid("is outside the years 1 to 9999 in UTC.", field=field)


class Input(Struct, forbid_unknown_fields=True, kw_only=True):
    def __post_init__(self) -> None:
        for name in ("since", "until"):
            _check_year(getattr(self, name, None), name)


class ForCustomer(Input, kw_only=True):
    customer: CustomerId | Annotated[int, Meta(description="An integer means its decimal string.")]

    @property
    def customer_id(self) -> str:
        if len(text := str(self.customer)) > 128:
            raise Invalid("is longer than 128 digits.", field="customer")
        return text


class NewEvent(ForCustomer, kw_only=True):
    """Endpoints get `data` byte for byte. Your own `id`, or an `idempotency_key`, makes a repeat harmless.

    `timestamp` is when it happened, and `references` are values to search by, such as an order number.
    """

    type: EventType
    data: Raw
    id: Id | None = None
    idempotency_key: Line | None = None
    timestamp: Time | None = None
    references: Annotated[list[Line], Meta(max_length=10)] | None = None

    def check(self) -> None:
        """The rules that an event's type alone cannot state."""
        if self.customer_id == SYSTEM_CUSTOMER:
            raise Invalid(
                f"`{SYSTEM_CUSTOMER}` is reserved for the dispatcher's own events.", field="customer"
            )
        if len(self.data) > MAX_EVENT_BYTES:
            raise TooLarge("is larger than 1 MiB. Send a reference to the content instead.", field="data")
        _check_year(self.timestamp, "timestamp")
        check_depth(bytes(self.data), "data")


class EventBatch(Input, kw_only=True):
    events: Annotated[list[NewEvent], Meta(max_length=MAX_BATCH_EVENTS)]


class Condition(Input, kw_only=True):
    """Holds if the value at `path` in an event's data relates to `value` as `op` says."""

    path: Annotated[Line, Meta(examples=["lines.0.currency"])]
    op: Literal["eq", "ne", "in", "not_in", "contains", "gt", "gte", "lt", "lte", "exists"] = "eq"
    value: Scalar | Annotated[list[Scalar], Meta(max_length=200)]


Filter = Annotated[list[Condition], Meta(max_length=20, description="Every condition must hold.")]


class LegacySignature(Input, kw_only=True):
    """An extra signature header, as a product's own earlier webhooks carried."""

    style: LegacyStyle
    header: Line
    secret: Secret


class NewEndpoint(ForCustomer, kw_only=True):
    """Without `event_types` it gets every type, and without `secret` a new one is made.

    An `ordered` endpoint gets one event at a time. `retry_client_errors` retries a 4xx too. The `signature`
    `v1` is HMAC and `v2a` is Ed25519. With the `body_format` `raw`, the body is an event's `data` alone.
    """

    url: Url
    description: Description | None = None
    event_types: TypePatterns | None = None
    filter: Filter | None = None
    headers: Headers | None = None
    secret: SigningSecret | None = None
    rate_limit: RateLimit | None = None
    max_concurrency: Concurrency = 20
    ordered: bool = False
    retry_client_errors: bool = False
    signature: Scheme = "v1"
    legacy_signature: LegacySignature | None = None
    body_format: BodyFormat = "envelope"
    status: EndpointStatus = "active"


class EndpointChange(Input, kw_only=True):
    """Absent fields stay as they are, and so does any secret part given as `***`."""

    url: Url | UnsetType = UNSET
    description: Description | UnsetType | None = UNSET
    event_types: TypePatterns | UnsetType | None = UNSET
    filter: Filter | UnsetType | None = UNSET
    headers: Headers | UnsetType | None = UNSET
    rate_limit: RateLimit | UnsetType | None = UNSET
    max_concurrency: Concurrency | UnsetType = UNSET
    ordered: bool | UnsetType = UNSET
    retry_client_errors: bool | UnsetType = UNSET
    signature: Scheme | UnsetType = UNSET
    legacy_signature: LegacySignature | UnsetType | None = UNSET
    body_format: BodyFormat | UnsetType = UNSET
    status: EndpointStatus | UnsetType = UNSET


class Rotation(Input, kw_only=True):
    overlap: Annotated[
        float, Meta(ge=0, le=30 * 86400, description="Seconds for which the old secret signs too.")
    ] = 86400
    secret: SigningSecret | None = None


class TestEvent(Input, kw_only=True):
    type: EventType = "webhook.test"
    data: Raw = field(default_factory=Raw)


class NewRecovery(Input, kw_only=True):
    since: Time
    until: Time | None = None
    types: TypePatterns | None = None
    include: Annotated[tuple[Recoverable, ...], Meta(min_length=1)] = ("failed", "skipped")
    dry_run: bool = False


class Resend(Input, kw_only=True, forbid_unknown_fields=False):
    """`if_attempt_count` refuses a delivery that has been tried or resent since, or is being tried."""

    if_attempt_count: Annotated[int, Meta(ge=0)] | None = None


class CustomerChange(Input, kw_only=True):
    name: Line | None = None


class EventTypeName(Input, kw_only=True):
    name: EventType


class EventTypeChange(Input, kw_only=True):
    """`schema` is a JSON Schema for an event's `data`, and `example` is the `data` of test events."""

    description: Description = ""
    schema: Raw = field(default_factory=Raw)
    example: Raw = field(default_factory=Raw)


class NewPortalLink(Input, kw_only=True):
    expires_in: Annotated[
        float,
        Meta(gt=0, le=30 * 86400, description="Seconds until the link and its visits end, up to 30 days."),
    ] = 3600
    read_only: bool = False
    actor: Line | None = None


class NewAccount(Input, kw_only=True):
    email: Annotated[
        str,
        Meta(
            max_length=240,
            pattern=rf"^[^\x00-\x20\x7f@]+@[^\x00-\x20\x7f@]+{_END}",
            description="Use an address such as ada@example.com.",
        ),
    ]
    role: StaffRole = "support"


class NewKey(Input, kw_only=True):
    name: Line
    scope: KeyScope = "admin"
    customer: CustomerId | None = None


class PageQuery(Input, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=250)] = 50
    cursor: Annotated[str, Meta(max_length=1000)] | None = None
    with_count: bool = False


class EndpointQuery(PageQuery, kw_only=True):
    customer: CustomerId | None = None
    status: EndpointStatus | None = None


class LogQuery(PageQuery, kw_only=True):
    customer: CustomerId | None = None
    since: Time | None = None
    until: Time | None = None


class EventQuery(LogQuery, kw_only=True):
    type: EventType | None = None
    reference: Line | None = None


class DeliveryQuery(LogQuery, kw_only=True):
    endpoint: Id | None = None
    event: Id | None = None
    status: DeliveryStatus | None = None
    type: EventType | None = None
    reference: Line | None = None
    cause: Id | None = None
    replay: Progress | None = None
    recovery: Id | None = None
    outcome: Progress | None = None


class AuditQuery(LogQuery, kw_only=True):
    actor: Line | None = None
    action: Line | None = None
    target: Line | None = None


class StatsQuery(Input, kw_only=True):
    period: Literal["hour", "day", "week"] = "day"
