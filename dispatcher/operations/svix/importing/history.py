"""What the audit log tells of something that has no record, as when an earlier release imported it."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func, select

from dispatcher.common import ids
from dispatcher.db.statements import among
from dispatcher.db.tables import audit_log, state
from dispatcher.engine.services import Services
from dispatcher.views import Customer

# The migration that began the records sets it.
_LAST_UNRECORDED = select(state.c.value).where(state.c.name == "audit_entry_before_imports").scalar_subquery()


class _Entry(NamedTuple):
    id: str
    action: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    is_import: bool


def endpoint_changes(services: Services, endpoint_id: str) -> set[str]:
    """The settings that were changed here. The log hides which header it was, so all that it had count."""
    changed = set()
    for entry in _entries(services, [endpoint_id], "endpoint.updated", "secret.rotated"):
        if entry.is_import:
            continue
        before, after = entry.before or {}, entry.after or {}
        if entry.action == "secret.rotated" or "signature" in after:
            changed.add("secret")
        headers = [*before.get("headers", ()), *after.get("headers", ())]
        changed |= {*after, *(f"headers.{name.lower()}" for name in headers)}
    return changed


def customer_changes(services: Services, customer: Customer) -> set[str]:
    """The log leaves names out, so any change since the import's last entry may be one of the name."""
    entries = _entries(services, [customer.id], "customer.updated")
    changed = {name for each in entries if not each.is_import for name in each.after or ()}
    made_at = next((index for index, each in enumerate(entries) if each.is_import), len(entries))
    is_untouched = (
        entries[made_at:]
        and all(each.is_import for each in entries[made_at:])
        and ids.created_at(entries[-1].id) >= (customer.updated_at or customer.created_at)
    )
    return changed if is_untouched else changed | {"name"}


def type_changes(services: Services, name: str) -> list[bool]:
    """For each time that it was saved or deleted, whether an import did it."""
    return [each.is_import for each in _entries(services, [name], "event_type.saved", "event_type.deleted")]


def had_endpoint(services: Services, endpoint_ids: Collection[str]) -> bool:
    return bool(_entries(services, endpoint_ids, "endpoint.created"))


def was_erased(services: Services, names: Collection[str], made_at: datetime) -> bool:
    """Whether a customer of one of these names was imported after `made_at`, and then erased."""
    is_imported = False
    for entry in _entries(services, names, "customer.updated", "customer.deleted"):
        if is_imported and entry.action == "customer.deleted":
            return True
        is_imported |= entry.is_import and ids.created_at(entry.id) >= made_at
    return False


def _entries(services: Services, targets: Collection[str], *actions: str) -> list[_Entry]:
    log = audit_log.c
    is_import = log.actor.startswith("cli:") & (log.id <= func.coalesce(_LAST_UNRECORDED, ""))
    statement = select(log.id, log.action, log.before, log.after, is_import)
    with services.database.read() as connection:
        # Only by target, whose index is far narrower than the action's.
        rows = connection.execute(statement.where(among(log.target, list(targets)))).all()
    return sorted(_Entry(*row) for row in rows if row.action in actions)
