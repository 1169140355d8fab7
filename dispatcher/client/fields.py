"""The keyword arguments of the client's methods, for type checkers. They carry the API's names."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Required, TypedDict
from uuid import UUID

from dispatcher.contract.inputs import (
    BodyFormat,
    Condition,
    DeliveryStatus,
    EndpointStatus,
    Progress,
    Recoverable,
)
from dispatcher.contract.signing import Scheme

CustomerId = str | int | UUID


class NewEvent(TypedDict, total=False):
    customer: Required[CustomerId]
    type: Required[str]
    data: Required[Any]
    id: str | UUID | None
    idempotency_key: str | UUID | None
    timestamp: datetime | None
    references: Sequence[str] | None


class _EndpointSettings(TypedDict, total=False):
    description: str | None
    event_types: Sequence[str] | None
    filter: Sequence[Mapping[str, Any] | Condition] | None
    headers: Mapping[str, str] | None
    rate_limit: float | None
    max_concurrency: int
    ordered: bool
    retry_client_errors: bool
    signature: Scheme
    legacy_signature: Mapping[str, str] | None
    body_format: BodyFormat
    status: EndpointStatus


class NewEndpoint(_EndpointSettings, total=False):
    customer: Required[CustomerId]
    url: Required[str]
    secret: str | None


class EndpointChange(_EndpointSettings, total=False):
    url: str


class Rotation(TypedDict, total=False):
    overlap: float
    secret: str | None


class TestEvent(TypedDict, total=False):
    type: str
    data: Any


class NewRecovery(TypedDict, total=False):
    since: Required[datetime]
    until: datetime | None
    types: Sequence[str] | None
    include: Sequence[Recoverable]
    dry_run: bool


class Resend(TypedDict, total=False):
    if_attempt_count: int | None


class EventTypeChange(TypedDict, total=False):
    description: str
    schema: Any
    example: Any


class NewPortalLink(TypedDict, total=False):
    expires_in: float
    read_only: bool
    actor: str | None


class StatsQuery(TypedDict, total=False):
    period: Literal["hour", "day", "week"]


class EndpointQuery(TypedDict, total=False):
    customer: CustomerId
    status: EndpointStatus | None


class _LogQuery(TypedDict, total=False):
    customer: CustomerId
    since: datetime | None
    until: datetime | None


class EventQuery(_LogQuery, total=False):
    type: str | None
    reference: str | None


class DeliveryQuery(EventQuery, total=False):
    endpoint: str | None
    event: str | None
    status: DeliveryStatus | None
    cause: str | None
    replay: Progress | None
    recovery: str | None
    outcome: Progress | None


class AuditQuery(_LogQuery, total=False):
    actor: str | None
    action: str | None
    target: str | None
