"""Endpoints: making, reading, changing and deleting them."""

import hashlib
import math
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, func, select

from dispatcher.base import clock, ids
from dispatcher.base.errors import Conflict, Invalid
from dispatcher.contract import signing, urls
from dispatcher.contract.inputs import MASK, EndpointChange, EndpointQuery, NewEndpoint, NewRecovery, Rotation
from dispatcher.core import audit, customers, lifecycle, sending
from dispatcher.core.access import Actor, find, visible
from dispatcher.destinations import kinds
from dispatcher.operations import recoveries
from dispatcher.rules import credentials, filters
from dispatcher.rules.credentials import Credentials
from dispatcher.rules.health import Health, paused_while_failing
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.rows import EXISTING_ENDPOINT, CustomerRow, EndpointRow
from dispatcher.store.tables import deliveries, endpoints
from dispatcher.views import CreatedEndpoint, Endpoint, LegacyHeader, Page

MAX_PER_CUSTOMER = 100
_PLAIN_FIELDS = (
    "description",
    "event_types",
    "filter",
    "rate_limit",
    "max_concurrency",
    "ordered",
    "retry_client_errors",
    "body_format",
    "status",
)


def create(
    services: Services, actor: Actor, new: NewEndpoint, idempotency_key: str | None = None
) -> tuple[CreatedEndpoint, bool]:
    """The endpoint, and whether it is new rather than made earlier with this idempotency key."""
    actor.require_customer(new.customer_id)
    actor.require("manage")
    if new.secret:
        actor.require("secrets")
    url, userinfo = _checked_url(services, kinds.DEFAULT, new.url)
    digest = hashlib.sha256(msgspec.json.encode(replace(new, customer=new.customer_id), order="sorted"))
    secrets = Credentials(
        secret=credentials.secret_for(new.signature, new.secret),
        userinfo=_userinfo(userinfo, url, None, None),
        request_digest=digest.hexdigest() if idempotency_key else None,
    )
    now = clock.now()
    values = {
        **_plain_values(new),
        **asdict(Health()),
        "id": ids.new("ep"),
        "customer_id": new.customer_id,
        "idempotency_key": idempotency_key,
        "url": url,
        "credentials": secrets.with_headers(new.headers or {})
        .with_legacy(new.legacy_signature)
        .seal(services.vault),
        "status_since": now,
        "disabled_reason": "manual" if new.status == "disabled" else None,
        "version": 0,
        "last_position": 0,
        "created_at": now,
        "updated_at": now,
    }
    with services.database.write() as connection:
        row = _insert_or_find_earlier(connection, actor, values)
        is_new = row.id == values["id"]
        stored = credentials.unseal(services.vault, row.credentials)
        if stored.request_digest != secrets.request_digest:
            raise Conflict(
                "was already used for an endpoint with other settings. Use a new one.",
                code="idempotency_conflict",
                field="Idempotency-Key",
            )
        endpoint = view(services, actor, row)
        if is_new:
            settings = {name: getattr(endpoint, name) for name in EndpointChange.__struct_fields__}
            audit.record(
                connection, actor, "endpoint.created", customer=row.customer_id, target=row.id, after=settings
            )
    secret = signing.verification_key(stored.secret) if actor.can("secrets") else None
    return CreatedEndpoint(**asdict(endpoint), secret=secret), is_new


def get(services: Services, actor: Actor, endpoint_id: str) -> Endpoint:
    with services.database.read() as connection:
        return view(services, actor, find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT))


def list_endpoints(services: Services, actor: Actor, query: EndpointQuery) -> Page[Endpoint]:
    statement = EndpointRow.select().where(
        EXISTING_ENDPOINT,
        visible(actor, endpoints, query.customer),
        *paging.matching(query, status=endpoints.c.status),
    )
    with services.database.read() as connection:
        return paging.page(
            connection, EndpointRow, statement, [endpoints.c.id], query, partial(view, services, actor)
        )


def deleted_urls(services: Services, actor: Actor) -> dict[str, str]:
    """By id, for the latest deleted endpoints, whose history is still in the log."""
    gone = select(*endpoints.c["id", "url"]).where(visible(actor, endpoints), ~EXISTING_ENDPOINT)
    with services.database.read() as connection:
        rows = connection.execute(gone.order_by(endpoints.c.id.desc()).limit(MAX_PER_CUSTOMER))
        return {row.id: actor.url(row.url) for row in rows}


def update(
    services: Services, actor: Actor, endpoint_id: str, change: EndpointChange, seen: datetime | None = None
) -> Endpoint:
    """With `seen`, it is refused if the endpoint has been updated since, unless it would change nothing."""
    with services.database.read() as connection:
        current = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
    actor.require("manage")
    values = _plain_values(change)
    url, userinfo = current.url, None
    if change.url is not UNSET and change.url.strip() != current.url:
        url, userinfo = _checked_url(services, current.kind, change.url)
        values["url"] = url
    if current.status == "disabled" and change.status in ("active", "paused"):
        # Enabling resends nothing, so a backlog that is still being skipped must be finished first.
        _withdraw_backlog(services, endpoint_id, math.inf)

    with services.database.write() as connection:
        row = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT, lock=True)
        old_secrets = secrets = credentials.unseal(services.vault, row.credentials)
        if "url" in values:
            secrets = replace(secrets, userinfo=_userinfo(userinfo, url, row.url, secrets.userinfo))
            is_moving = urls.parse(url).origin != urls.parse(row.url).origin
            keeps_values = change.headers is UNSET or MASK in (change.headers or {}).values()
            # Or whoever may not see the values could read them at a server of their own.
            if is_moving and secrets.headers and keeps_values and not actor.can("secrets"):
                raise Invalid(
                    "must be typed again or removed when the URL moves to another server.", field="headers"
                )
        secrets = _changed_secrets(secrets, change)
        values |= _consequences(connection, row, values)
        values |= {
            "credentials": secrets.seal(services.vault),
            "version": row.version + 1,
            "updated_at": clock.now(),
        }
        changing = endpoints.update().where(endpoints.c.id == endpoint_id).values(values)
        before, after = (
            view(services, actor, row),
            view(services, actor, EndpointRow.one(connection, changing.returning(*EndpointRow.columns()))),
        )
        if _audit_change(connection, actor, (before, old_secrets), (after, secrets)):
            require_unchanged(row, seen)
        else:  # Or a double click would make every other open form out of date.
            connection.execute(
                endpoints.update().where(endpoints.c.id == row.id), {"updated_at": row.updated_at}
            )
            after = replace(after, updated_at=row.updated_at)
    if after.status == "disabled":
        _withdraw_backlog(services, endpoint_id)
    services.queues.nudge([endpoint_id], requeue=True)
    if after.event_types is not None and after.event_types != before.event_types:
        recoveries.cancel_unsubscribed(services, actor, after)
    if "url" in values and after.status != "disabled":
        _hurry_retries(services, actor, after)
    return after


def require_unchanged(row: EndpointRow, seen: datetime | None) -> None:
    """`seen` is the `updated_at` that a form showed."""
    if seen and seen != row.updated_at:
        raise Conflict(
            "This endpoint has changed since you opened the page, so nothing was saved.", code="changed"
        )


def delete(services: Services, actor: Actor, endpoint_id: str, seen: datetime | None = None) -> None:
    """Its secrets are destroyed, and its row stays for the history that names it."""
    with services.database.write() as connection:
        row = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT, lock=True)
        actor.require("manage")
        require_unchanged(row, seen)
        gone = {"status": "deleted", "status_since": clock.now(), "credentials": "", "idempotency_key": None}
        connection.execute(endpoints.update().where(endpoints.c.id == row.id), gone | asdict(Health()))
        before = {"url": row.url, "status": row.status}
        audit.record(
            connection, actor, "endpoint.deleted", customer=row.customer_id, target=row.id, before=before
        )
    _withdraw_backlog(services, endpoint_id)
    services.queues.forget([endpoint_id])


def view(services: Services, reader: Actor, row: EndpointRow) -> Endpoint:
    secrets = credentials.unseal(services.vault, row.credentials)
    legacy = secrets.legacy
    is_held = row.hold_reason == "circuit_open" or (row.held_until and row.held_until > clock.now())
    return row.to(
        Endpoint,
        customer=row.customer_id,
        url=reader.url(row.url),
        last_error=row.last_error and reader.url(row.last_error),
        headers=dict.fromkeys(secrets.headers, MASK),
        signature=secrets.scheme,
        legacy_signature=legacy and LegacyHeader(style=legacy.style, header=legacy.header, secret=MASK),
        rotation_ends_at=max((each.until for each in secrets.still_retiring()), default=None),
        hold_reason=row.hold_reason if is_held else None,
        held_until=row.held_until if is_held else None,
    )


def _insert_or_find_earlier(connection: Connection, actor: Actor, values: dict[str, Any]) -> EndpointRow:
    customers.ensure(connection, [values["customer_id"]], values["created_at"])
    # The customer's lock makes the key and the limit hold against concurrent requests.
    find(connection, actor, CustomerRow, values["customer_id"], lock=True)
    theirs = EndpointRow.select().where(EXISTING_ENDPOINT, endpoints.c.customer_id == values["customer_id"])
    key = values["idempotency_key"]
    if key and (earlier := EndpointRow.first(connection, theirs.where(endpoints.c.idempotency_key == key))):
        return earlier
    if connection.execute(theirs.with_only_columns(func.count())).scalar_one() >= MAX_PER_CUSTOMER:
        raise Conflict(
            f"already has {MAX_PER_CUSTOMER} endpoints, the most allowed. Delete one first.",
            code="too_many_endpoints",
            field="customer",
        )
    return EndpointRow.one(connection, endpoints.insert().returning(*EndpointRow.columns()), values)


def _plain_values(given: NewEndpoint | EndpointChange) -> dict[str, Any]:
    filters.check(given.filter or ())
    values = {name: value for name in _PLAIN_FIELDS if (value := getattr(given, name)) is not UNSET}
    if "description" in values:
        values["description"] = values["description"] or ""
    return values


def _checked_url(services: Services, kind: str, typed: str) -> tuple[str, str | None]:
    urls.check_password(typed.strip())
    url, userinfo = urls.mask(typed.strip())
    kinds.named(kind).check(url, services.settings)
    return url, userinfo


def _userinfo(given: str | None, url: str, old_url: str | None, stored: str | None) -> str | None:
    """A masked password keeps the stored one, but never follows the URL to another server."""
    if given is None or given.rpartition(":")[2] != MASK:
        return given
    if stored is None or old_url is None or urls.parse(old_url).origin != urls.parse(url).origin:
        raise Invalid(f"has {MASK} in place of its password. Type the password again.", field="url")
    return stored if given == MASK else f"{given.partition(':')[0]}:{stored.partition(':')[2]}"


def _changed_secrets(secrets: Credentials, change: EndpointChange) -> Credentials:
    if change.headers is not UNSET:
        secrets = secrets.with_headers(change.headers or {})
    if change.legacy_signature is not UNSET:
        secrets = secrets.with_legacy(change.legacy_signature)
    if change.signature is not UNSET and change.signature != secrets.scheme:
        secrets = secrets.rotated(signing.new_secret(change.signature), Rotation().overlap)
    return secrets


def _consequences(connection: Connection, row: EndpointRow, values: dict[str, Any]) -> dict[str, Any]:
    """What else changes with the status or the URL."""
    status = values.get("status", row.status)
    changes: dict[str, Any] = {}
    if status != row.status:
        changes |= {
            "status_since": clock.now(),
            "disabled_reason": "manual" if status == "disabled" else None,
        }
        if row.status == "paused":
            # The time since all sending was paused is credited when that ends.
            end = sending.paused_at(connection) or clock.now()
            credit = paused_while_failing(row.failing_since, row.status_since, end)
            changes["failing_paused_seconds"] = row.failing_paused_seconds + credit
    if "url" in values or (row.status == "disabled" and status != "disabled"):
        changes |= asdict(Health())
    return changes


def _audit_change(
    connection: Connection, actor: Actor, old: tuple[Endpoint, Credentials], new: tuple[Endpoint, Credentials]
) -> bool:
    """Returns whether anything changed."""
    (before, old_secrets), (after, secrets) = old, new
    # Masks hide a change of value alone, so the secrets are compared too.
    hidden = {"url": "userinfo", "headers": "headers", "legacy_signature": "legacy"}
    changed = [
        name
        for name in EndpointChange.__struct_fields__
        if getattr(before, name) != getattr(after, name)
        or (name in hidden and getattr(old_secrets, hidden[name]) != getattr(secrets, hidden[name]))
    ]
    if changed:
        audit.record(
            connection,
            actor,
            "endpoint.updated",
            customer=after.customer,
            target=after.id,
            before={name: getattr(before, name) for name in changed},
            after={name: getattr(after, name) for name in changed},
        )
    return bool(changed)


def _hurry_retries(services: Services, actor: Actor, endpoint: Endpoint) -> None:
    """The waits that an old URL earned or asked for do not bind the new one."""
    later = select(deliveries.c.id).where(
        deliveries.c.endpoint_id == endpoint.id, deliveries.c.next_attempt_at > clock.now()
    )
    with services.database.read() as connection:
        if not connection.scalar(later.limit(1)):
            return
    with suppress(Conflict):  # It has just been disabled.
        recoveries.recover_endpoint(
            services, actor, endpoint.id, NewRecovery(since=clock.EPOCH, include=("pending",))
        )


def _withdraw_backlog(services: Services, endpoint_id: str, most_chunks: float = 4) -> None:
    """The workers finish a longer one. None of it is sent meanwhile."""
    services.database.in_chunks(
        partial(lifecycle.withdraw_from_stopped, endpoint_id=endpoint_id), most_chunks
    )
