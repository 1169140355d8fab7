"""What follows from a change to an endpoint: other columns, the fields to audit, and the notices."""

from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection

from dispatcher.common import clock
from dispatcher.contract.inputs import EndpointChange
from dispatcher.db.rows import EndpointRow
from dispatcher.destinations.credentials import Credentials
from dispatcher.engine import routing, sending, svix_notices
from dispatcher.engine.health import Health, paused_while_failing
from dispatcher.operations.endpoints import auth_and_code, subscription_changes
from dispatcher.views import Endpoint


def notices(connection: Connection, before: Endpoint, after: Endpoint) -> list[routing.Draft]:
    drafts = svix_notices.about_endpoint(connection, "endpoint.updated", after.id)
    if drafts and before.status != after.status == "disabled":
        drafts += svix_notices.about_endpoint(connection, "endpoint.disabled", after.id, trigger="manual")
    elif drafts and "disabled" == before.status != after.status:
        drafts += svix_notices.about_endpoint(connection, "endpoint.enabled", after.id)
    return drafts


def consequences(
    connection: Connection, row: EndpointRow, values: dict[str, Any], is_reconfigured: bool
) -> dict[str, Any]:
    """What else changes with the status, or with where and how requests go."""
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
    if values.get("rate_limit", row.rate_limit) != row.rate_limit:
        changes["paced_until"] = None
    if subscription_changes.is_changed(row, values):
        changes |= {"subscription_changed_at": clock.now(), "recheck_after": ""}
    if is_reconfigured or values.get("batch", row.batch) != row.batch:
        changes |= {"batch_limit": None, "batch_limit_ends_at": None}
    if is_reconfigured or (row.status == "disabled" and status != "disabled"):
        changes |= asdict(Health())
    return changes


def changed_fields(
    before: Endpoint, after: Endpoint, old_secrets: Credentials, secrets: Credentials
) -> list[str]:
    # Masks hide a change of value alone, so the secrets are compared too.
    hidden = {
        "url": "userinfo",
        "headers": "headers",
        "legacy_signature": "legacy",
        "credentials": "login_secrets",
    }
    hidden |= {name: name for name in auth_and_code.NAMES}
    return [
        name
        for name in EndpointChange.__struct_fields__
        if getattr(before, name) != getattr(after, name)
        or (name == "filter" and repr(before.filter) != repr(after.filter))
        or (name == "url" and old_secrets.url != secrets.url)
        or (name in hidden and getattr(old_secrets, hidden[name]) != getattr(secrets, hidden[name]))
    ]
