"""Holds events and subscriptions to the catalog: to its schemas always, and in strict mode to its names."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, case, select

from dispatcher.common import patterns
from dispatcher.common.pacing import paced
from dispatcher.common.settings import Settings
from dispatcher.contract import documents
from dispatcher.contract.inputs import SYSTEM_CUSTOMER
from dispatcher.db.statements import among
from dispatcher.db.tables import event_types
from dispatcher.engine.access import SYSTEM, Actor
from dispatcher.engine.services import Services
from dispatcher.operations.catalog import catalog, schemas

_CURRENT = select(event_types.c.name).where(~event_types.c.archived)
_ENFORCED_SCHEMA = case((event_types.c.enforced, event_types.c.schema)).label("schema")
_RULES = select(*event_types.c["name", "archived"], _ENFORCED_SCHEMA).where(
    among(event_types.c.name, "types")
)


class EventChecks:
    """What the catalog demands of events of these types."""

    def __init__(self, connection: Connection, settings: Settings, types: set[str]) -> None:
        self._connection, self._is_strict = connection, settings.strict_event_types
        self._rules = {rule.name: rule for rule in connection.execute(_RULES, {"types": types})}

    def check(self, event_type: str, data: bytes) -> None:
        rule = self._rules.get(event_type)
        if self._is_strict and (rule is None or rule.archived):
            catalog.require_listed(self._connection, SYSTEM, event_type, "type")
        if rule and rule.schema:
            schemas.check(rule.schema, documents.parse_exactly(data), event_type, "data")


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
        names = connection.scalars(_CURRENT).all()
    for index, each in paced(enumerate(wanted)):
        if each not in ("*", *(had or ())) and not any(patterns.matches(each, name) for name in names):
            with services.database.read() as connection:
                catalog.require_listed(connection, actor, each, f"event_types[{index}]")
