"""What a change to an endpoint changes, and what follows from that: other columns, and notices."""

from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection

from dispatcher.common import clock
from dispatcher.contract.inputs import EndpointChange
from dispatcher.db.rows import EndpointRow
from dispatcher.destinations.credentials import Credentials
from dispatcher.engine import pausing, routing, svix_notices
from dispatcher.engine.health import Health, paused_while_failing
from dispatcher.operations.endpoints.subscription_changes import SUBSCRIPTION


def changed_fields(row: EndpointRow, values: dict[str, Any], old: Credentials, new: Credentials) -> list[str]:
    before, after = _comparable(asdict(row), old), _comparable(asdict(row) | values, new)
    return [name for name in EndpointChange.__struct_fields__ if before[name] != after[name]]


def consequences(
    connection: Connection, row: EndpointRow, given: dict[str, Any], changed: list[str], is_reconfigured: bool
) -> dict[str, Any]:
    """The other columns to set. `is_reconfigured` is about where and how requests go."""
    status = given.get("status", row.status)
    values: dict[str, Any] = {"version": row.version + 1}
    if changed:  # Or a double click would make every other open form out of date.
        values["updated_at"] = clock.now()
    if "status" in changed:
        values["status_since"] = clock.now()
        values["disabled_reason"] = "manual" if status == "disabled" else None
        if row.status == "paused":
            # The time since all sending was paused is credited when that ends.
            end = pausing.paused_at(connection) or clock.now()
            credit = paused_while_failing(row.failing_since, row.status_since, end)
            values["failing_paused_seconds"] = row.failing_paused_seconds + credit
    if "rate_limit" in changed:
        values["paced_until"] = None
    if any(name in changed for name in SUBSCRIPTION):
        values |= {"subscription_changed_at": clock.now(), "recheck_after": ""}
    if is_reconfigured or "batch" in changed:
        values |= {"batch_limit": None, "batch_limit_ends_at": None}
    if is_reconfigured or (row.status == "disabled" and status != "disabled"):
        values |= asdict(Health())
    return values


def notices(connection: Connection, before: EndpointRow, after: EndpointRow) -> list[routing.Draft]:
    drafts = svix_notices.about_endpoint(connection, "endpoint.updated", after)
    if drafts and before.status != after.status == "disabled":
        drafts += svix_notices.about_endpoint(connection, "endpoint.disabled", after, trigger="manual")
    elif drafts and "disabled" == before.status != after.status:
        drafts += svix_notices.about_endpoint(connection, "endpoint.enabled", after)
    return drafts


def _comparable(columns: dict[str, Any], secrets: Credentials) -> dict[str, Any]:
    """Each setting by its name in the API, with nothing masked."""
    return {
        **columns,
        **asdict(secrets),
        "url": (columns["url"], secrets.url, secrets.userinfo),
        "credentials": (secrets.login, secrets.login_secrets),
        "signature": secrets.scheme,
        "version": columns["payload_version"],
        "legacy_signature": secrets.legacy,
        "filter": repr(columns["filter"]),  # A filter on `true` is not one on `1`.
    }
