"""Copies an account's event types. One belongs to the first account that brought it."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from dispatcher.common.errors import Conflict
from dispatcher.contract.inputs import EventTypeChange
from dispatcher.operations.catalog import catalog
from dispatcher.operations.svix.importing.account import Source, read
from dispatcher.operations.svix.importing.merging import Merge
from dispatcher.operations.svix.importing.report import DELETED_HERE, Step, step
from dispatcher.operations.svix.importing.run import Record, Run
from dispatcher.operations.svix.shapes.inputs import EventTypeIn
from dispatcher.views import EventType

_PREFIX = "type:"
# Each setting, with the fields that change together.
_FIELDS = {
    "description": ["description"],
    "schema": ["schema", "svix_schemas"],
    "example": ["example"],
    "archived": ["archived"],
    "deprecated": ["deprecated", "successor"],
    "group": ["group"],
    "feature_flags": ["feature_flags"],
}


def copy_types(run: Run, sources: list[Source]) -> Iterator[Step]:
    for source in sources:
        yield step("event type", source["name"], partial(_copy, run, source))
    live = {source["name"] for source in sources}
    for name in (each.removeprefix(_PREFIX) for each in run.recorded_ids(_PREFIX)):
        if name not in live and catalog.find(run.services, run.actor, name):
            yield Step("event type", name, False, ["Svix no longer has it. Archive or delete it here."])


def _copy(run: Run, source: Source) -> Iterator[str]:
    new = read(source, EventTypeIn)
    wanted, record = new.change(None), run.record(_PREFIX + new.name)
    is_foreign = record is not None and record.account != run.account
    last = record.digests if record and not is_foreign else None
    was_here = bool(record) or run.has_logged("event_type.saved", [new.name])
    merge = Merge({}, {}, {})

    def revised(current: EventType | None) -> EventTypeChange:
        nonlocal merge
        if current is None and was_here:
            raise Conflict(DELETED_HERE)
        merge = Merge(_settings(wanted), _settings(current or wanted), last)
        taken = {field: getattr(wanted, field) for name in merge.taken for field in _FIELDS[name]}
        return msgspec.structs.replace(catalog.as_change(current), **taken) if current else wanted

    if run.dry_run:
        catalog.checked_columns(new.name, revised(catalog.find(run.services, run.actor, new.name)))
    else:
        catalog.revise(run.services, run.actor, new.name, revised)
    if is_foreign:
        for name in merge.conflicts:
            yield f"Another account brought it first, so its setting `{name}` was not copied."
    else:
        run.save(_PREFIX + new.name, None, Record(digests=merge.digests))
        yield from merge.gaps()
    schedule = run.svix.optional(f"/event-type/{quote(new.name, safe='')}", "/retry-schedule")
    if schedule and schedule.get("retrySchedule"):
        yield "Its own retry schedule was not copied. All types share one here."


def _settings(entry: EventType | EventTypeChange) -> dict[str, Any]:
    """Documents are parsed, since Svix may give the same one with its keys in another order."""
    settings = {}
    for name, fields in _FIELDS.items():
        values = [getattr(entry, field) or None for field in fields]
        values = [msgspec.json.decode(each) if isinstance(each, Raw) else each for each in values]
        settings[name] = values if any(values) else None
    return settings
