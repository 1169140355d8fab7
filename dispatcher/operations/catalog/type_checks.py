"""Holds events and subscriptions to the catalog: to its schemas always, and in strict mode to its names."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import Connection, bindparam, case, select

from dispatcher.common import patterns
from dispatcher.common.errors import Invalid
from dispatcher.common.pacing import paced
from dispatcher.common.settings import Settings
from dispatcher.contract import documents
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, NewEvent
from dispatcher.contract.versions import Shapes, field_of
from dispatcher.db.statements import among
from dispatcher.db.tables import event_types
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.engine.services import Services
from dispatcher.operations.catalog import catalog, schemas

_IN_ENVIRONMENT = event_types.c.environment == bindparam("environment")
_CURRENT = select(event_types.c.name).where(_IN_ENVIRONMENT, ~event_types.c.archived)
_ENFORCED = (
    case((event_types.c.enforced, each)).label(each.name) for each in event_types.c["schema", "versions"]
)
_RULES = select(*event_types.c["name", "archived", "labels"], *_ENFORCED).where(
    _IN_ENVIRONMENT, among(event_types.c.name, "types")
)


class EventChecks:
    """What an environment's catalog demands of these events."""

    def __init__(
        self, connection: Connection, settings: Settings, environment: str, events: Sequence[NewEvent]
    ) -> None:
        self._connection, self._is_strict = connection, settings.strict_event_types
        self._environment = environment
        values = {"environment": environment, "types": {event.type for event in events}}
        self._rules = {rule.name: rule for rule in connection.execute(_RULES, values)}

    def check(self, event_type: str, shapes: Shapes) -> None:
        rule = self._rules.get(event_type)
        if self._is_strict and (rule is None or rule.archived):
            reader = replace(SYSTEM, environment=self._environment)
            catalog.require_listed(self._connection, reader, event_type, "type")
        if rule is None:
            return
        versions = catalog.read_versions(rule.versions) if len(shapes) > 1 else {}
        for label, data in shapes.items():
            if self._is_strict and label and label not in (rule.labels or ()):
                raise Invalid(
                    f"is not a version of `{event_type}` in the catalog. Add it first.",
                    code="unknown_version",
                    field=field_of(label),
                )
            if schema := (label in versions and bytes(versions[label].schema)) if label else rule.schema:
                schemas.check(schema, documents.parse_exactly(data), event_type, field_of(label))


def check_subscription(
    services: Services,
    actor: Actor,
    customer: str,
    wanted: Sequence[str] | None,
    had: Collection[str] | None = None,
) -> None:
    """What the endpoint `had` may stay, so that a change to the catalog never blocks an edit."""
    # Our own notices are not in the product's catalog.
    if not services.settings.strict_event_types or not wanted or customer == SYSTEM_CUSTOMER:
        return
    with services.database.read() as connection:
        names = connection.scalars(_CURRENT, {"environment": actor.environment}).all()
    for index, each in paced(enumerate(wanted)):
        if each not in ("*", *(had or ())) and not any(patterns.matches(each, name) for name in names):
            with services.database.read() as connection:
                catalog.require_listed(connection, actor, each, f"event_types[{index}]")
