"""Copies an account's event types. One belongs to the first account that brought it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from dispatcher.common.errors import Conflict, NotFound
from dispatcher.contract.inputs import EventTypeChange
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.catalog import catalog
from dispatcher.operations.svix.importing import history, leftovers
from dispatcher.operations.svix.importing.account import Account
from dispatcher.operations.svix.importing.merging import Merge, as_imported
from dispatcher.operations.svix.importing.records import Records, State
from dispatcher.operations.svix.importing.steps import DELETED_HERE, Source, Step, read, step
from dispatcher.operations.svix.shapes.inputs import EventTypeIn
from dispatcher.views import EventType

_PREFIX = "type:"
# Each setting, with the fields that change together.
_FIELDS = {
    "description": ["description"],
    "schema": ["schema", "versions"],
    "example": ["example"],
    "archived": ["archived"],
    "deprecated": ["deprecated", "successor"],
    "group": ["group"],
    "feature_flags": ["feature_flags"],
}


class TypeCopier:
    def __init__(
        self, services: Services, actor: Actor, account: Account, records: Records, *, dry_run: bool
    ) -> None:
        self._services, self._actor, self._account = services, actor, account
        self._records, self._dry_run = records, dry_run

    def steps(self, sources: list[Source]) -> Iterator[Step]:
        for source in sources:
            yield step("event type", source["name"], partial(self._copy, source))
        live = {source["name"] for source in sources}
        for name in (each.removeprefix(_PREFIX) for each in self._records.ids(_PREFIX)):
            if name not in live and self._current(name):
                yield Step("event type", name, False, ["Svix no longer has it. Archive or delete it here."])

    def _copy(self, source: Source) -> Iterator[str]:
        new = read(source, EventTypeIn)
        wanted, record = new.change(None), self._records.get(_PREFIX + new.name)
        by_import = [] if record else history.type_changes(self._services, new.name)
        is_imported = bool(record) or any(by_import)
        is_ours = record.account == self._records.account if record else self._records.has_unrecorded
        is_foreign = is_imported and not is_ours
        merge = Merge({}, {}, {})

        def revised(current: EventType | None) -> EventTypeChange:
            nonlocal merge
            if current is None and is_imported:
                raise Conflict(DELETED_HERE)
            ours = _settings(current or wanted)
            if record and is_ours:
                last = record.state.digests
            else:
                last = as_imported(ours, () if is_imported and is_ours and all(by_import) else ours)
            merge = Merge(_settings(wanted), ours, last)
            return _changed(current, wanted, merge) if current else wanted

        if self._dry_run:
            catalog.checked_columns(new.name, revised(self._current(new.name)))
        else:
            catalog.revise(self._services, self._actor, new.name, revised)
        if is_foreign:
            for name in merge.conflicts:
                yield f"Another account brought it first, so its setting `{name}` was not copied."
        else:
            self._records.save(_PREFIX + new.name, None, State(digests=merge.digests))
            yield from merge.gaps()
        yield from leftovers.of_event_type(self._account, new.name)

    def _current(self, name: str) -> EventType | None:
        with suppress(NotFound):
            return catalog.get(self._services, self._actor, name)
        return None


def _settings(entry: EventType | EventTypeChange) -> dict[str, Any]:
    """Documents are parsed, since Svix may give the same one with its keys in another order."""
    settings = {}
    for name, fields in _FIELDS.items():
        values = [getattr(entry, field) or None for field in fields]
        values = [msgspec.json.decode(each) if isinstance(each, Raw) else each for each in values]
        settings[name] = values if any(values) else None
    return settings


def _changed(current: EventType, wanted: EventTypeChange, merge: Merge) -> EventTypeChange:
    taken = {field: getattr(wanted, field) for name in merge.taken for field in _FIELDS[name]}
    return msgspec.structs.replace(catalog.as_change(current), **taken)
