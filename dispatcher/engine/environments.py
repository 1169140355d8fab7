"""Reads environments, and decides in which one a request acts."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, false, or_, select, true

from dispatcher.common.errors import Forbidden, NotFound
from dispatcher.contract.environments import LIVE
from dispatcher.db.records import Record
from dispatcher.db.statements import among
from dispatcher.db.tables import environments
from dispatcher.engine.access import Actor, in_environment
from dispatcher.engine.services import Services
from dispatcher.views import Environment

EXISTS = environments.c.deleted_at.is_(None)


class EnvironmentRow(Record, frozen=True):
    table = environments

    name: str
    retention_days: float | None
    alerts: bool
    created_at: datetime


def read_all(connection: Connection) -> dict[str, Environment]:
    """By name, with `live` first."""
    rows = EnvironmentRow.all(connection, EnvironmentRow.select().where(EXISTS))
    rows.sort(key=lambda row: (row.name != LIVE, row.name))
    return {row.name: row.to(Environment) for row in rows}


def reachable(services: Services, actor: Actor) -> dict[str, Environment]:
    with services.database.read() as connection:
        found = read_all(connection)
    return {
        name: each for name, each in found.items() if actor.in_all_environments or name == actor.environment
    }


def enter(actor: Actor, name: str | None, existing: Callable[[], Collection[str]]) -> Actor:
    """Without a `name` they stay where they are, which exists for as long as their key does."""
    if not name or name == actor.environment:
        return actor
    if not actor.in_all_environments:
        raise Forbidden(
            f"This key works only in the environment `{actor.environment}`.", code="wrong_environment"
        )
    if name not in existing():
        raise missing(name)
    return replace(actor, environment=name)


def in_each(services: Services, actor: Actor) -> list[Actor]:
    """The same actor in each environment that they can reach."""
    return [replace(actor, environment=name) for name in reachable(services, actor)]


def missing(name: str) -> NotFound:
    shown = name[:40] if name.isprintable() else ""
    return NotFound(
        f"There is no environment `{shown}`. An admin can add it with `PUT /v1/environments/{{name}}`.",
        code="unknown_environment",
    )


def hold(connection: Connection, names: Collection[str]) -> None:
    """Keeps them from being deleted until the commit, so that nothing new is left behind in one."""
    if others := set(names) - {LIVE}:
        locking = select(environments.c.name).where(among(environments.c.name, others), EXISTS)
        if gone := others - set(connection.scalars(locking.with_for_update(read=True))):
            raise missing(min(gone))


def in_any(connection: Connection, table: Table, names: Collection[str]) -> ColumnElement[bool]:
    """For a count. If no environment is left out it is no condition, so that an index alone can answer."""
    if set(connection.scalars(select(environments.c.name))) <= set(names):
        return true()
    return or_(false(), *(in_environment(table, name) for name in names))
