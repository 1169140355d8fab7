"""Brings what a document states into the catalog, and leaves the rest of each entry as it is."""

from functools import partial

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from dispatcher.common.errors import Invalid, Problem
from dispatcher.common.pacing import paced
from dispatcher.contract import documents
from dispatcher.contract.inputs import EventTypeChange
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.catalog import catalog
from dispatcher.operations.catalog.catalog import as_change, latest_version
from dispatcher.operations.catalog.importing.reading import Stated
from dispatcher.views import EventType


def check(services: Services, actor: Actor, types: dict[str, Stated]) -> dict[str, EventTypeChange]:
    """The entries that saving would make. It changes nothing."""
    actor.require("administer")
    entries = {}
    for name, stated in paced(types.items()):
        current = catalog.find(services, actor, name)
        entries[name] = entry = _merged(stated, current)
        try:
            catalog.checked_columns(name, entry)
            if entry.successor and entry.successor not in (*types, current and current.successor):
                with services.database.read() as connection:
                    catalog.require_listed(connection, actor, entry.successor, "x-successor")
        except Problem as problem:
            if problem.code == "schema_violation" and "example" not in stated:
                detail = f"{problem.detail} It is the catalog's example: put one that fits in the document."
                problem = Invalid(detail, code=problem.code, field=problem.field)
            raise problem.within(f"webhooks.{name}") from None
    return entries


def save(services: Services, actor: Actor, types: dict[str, Stated]) -> None:
    """Call `check` first, so that an error in one type changes none. An edit made in between is kept."""
    for name, stated in paced(types.items()):
        without_successor = {field: value for field, value in stated.items() if field != "successor"}
        catalog.revise(services, actor, name, partial(_merged, without_successor))
    # By now, each successor is in the catalog.
    for name, stated in paced(types.items()):
        if "successor" in stated:
            catalog.revise(services, actor, name, partial(_merged, stated))


def _merged(stated: Stated, current: EventType | None) -> EventTypeChange:
    entry = as_change(current)
    values = dict(stated)
    tag = values.pop("tag", None)
    values.setdefault("group", entry.group or tag)
    for name in ("schema", "example"):
        if name in values and _is_same(bytes(values[name]), bytes(getattr(entry, name))):
            del values[name]
    if "schema" in values and entry.svix_schemas:
        versions = msgspec.json.decode(entry.svix_schemas, type=dict[str, Raw])
        values["svix_schemas"] = Raw(
            msgspec.json.encode(versions | {latest_version(versions): values["schema"]})
        )
    if stated.get("deprecated") is False:
        values["successor"] = None
    return replace(entry, archived=False, **values)


def _is_same(given: bytes, stored: bytes) -> bool:
    """Spacing and the order of the outermost keys do not count. The order of fields shows on pages."""
    return given == stored or (bool(stored) and _compact(given) == _compact(stored))


def _compact(document: bytes) -> bytes:
    value = documents.parse_exactly(document)
    return documents.encode_exactly(dict(sorted(value.items())) if isinstance(value, dict) else value)
