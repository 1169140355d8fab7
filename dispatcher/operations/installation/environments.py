"""Adding, changing and deleting environments. A deleted one is gone at once, and workers then empty it."""

from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection, select

from dispatcher.common import clock
from dispatcher.common.errors import Conflict, Forbidden
from dispatcher.contract.environments import LIVE, EnvironmentChange, checked_name, public_id, stored_id
from dispatcher.db import tables
from dispatcher.db.rows import EXISTING_ENDPOINT
from dispatcher.db.statements import starts_with
from dispatcher.engine import audit, environments
from dispatcher.engine.access import SYSTEM, Actor, not_erased
from dispatcher.engine.customers import require_days_at_most
from dispatcher.engine.environments import EXISTS, EnvironmentRow
from dispatcher.engine.services import Services
from dispatcher.operations.customers import erasures
from dispatcher.views import Environment

_table = tables.environments
_CHUNKS_WHILE_CALLER_WAITS = 50


def list_environments(services: Services, actor: Actor) -> list[Environment]:
    """Those that `actor` can act in."""
    actor.require("audit")
    return list(environments.reachable(services, actor).values())


def get(services: Services, actor: Actor, name: str) -> Environment:
    if found := [each for each in list_environments(services, actor) if each.name == name]:
        return found[0]
    raise environments.missing(name)


def put(services: Services, actor: Actor, name: str, change: EnvironmentChange) -> Environment:
    _require_admin_of_all(actor)
    its = _table.c.name == checked_name(name)
    require_days_at_most("retention_days", change.retention_days, services.settings.retention_days)
    alerts = name == LIVE if change.alerts is None else change.alerts
    values: dict[str, Any] = {"retention_days": change.retention_days, "alerts": alerts}

    def work(connection: Connection) -> Environment:
        row = connection.execute(select(_table).where(its).with_for_update()).first()
        if row and row.deleted_at:
            raise Conflict(
                "An environment of this name is still being deleted. Try again shortly.", code="being_deleted"
            )
        before = row and {each: getattr(row, each) for each in values}
        saving = (
            _table.update().where(its) if row else _table.insert().values(name=name, created_at=clock.now())
        )
        saved = EnvironmentRow.one(connection, saving.values(values).returning(*EnvironmentRow.columns()))
        if before != values:
            action = "environment.updated" if row else "environment.created"
            audit.record_shared(connection, actor, action, target=name, before=before, after=values)
        return saved.to(Environment)

    return services.database.transact(work)


def delete(services: Services, actor: Actor, name: str) -> None:
    """Its keys and links stop working and nothing more is sent, all in one transaction."""
    _require_admin_of_all(actor)
    if name == LIVE:
        raise Conflict("The environment `live` cannot be deleted.", code="live_environment")
    endpoints = tables.endpoints

    def work(connection: Connection) -> dict[str, str]:
        marking = _table.update().where(_table.c.name == name, EXISTS).values(deleted_at=clock.now())
        if not (name.isprintable() and connection.execute(marking).rowcount):
            raise environments.missing(name)
        connection.execute(tables.api_keys.delete().filter_by(environment=name))
        links = tables.portal_links
        connection.execute(links.delete().where(starts_with(links.c.customer_id, stored_id(name, ""))))
        audit.record_shared(connection, actor, "environment.deleted", target=name)
        stopping = endpoints.update().where(endpoints.c.environment == name, EXISTING_ENDPOINT)
        stopped = stopping.values(erasures.STOPPED).returning(endpoints.c.id, endpoints.c.customer_id)
        return dict(connection.execute(stopped).all())

    services.queues.forget(services.database.transact(work))
    services.database.in_chunks(partial(remove_some, name), _CHUNKS_WHILE_CALLER_WAITS)


def unfinished(connection: Connection) -> list[str]:
    return list(connection.scalars(select(_table.c.name).where(~EXISTS)))


def remove_some(name: str, connection: Connection) -> bool:
    """Erases its customers one by one, and then the rest. Returns whether to call again."""
    its = _table.c.name == name, ~EXISTS
    if not connection.scalar(select(_table.c.name).where(*its).with_for_update()):
        return False
    customers, prefix = tables.customers, stored_id(name, "")
    theirs = select(customers.c.id, not_erased(customers)).where(customers.c.environment == name)
    if row := connection.execute(theirs.order_by(customers.c.created_at, customers.c.id).limit(1)).first():
        customer_id, is_not_erased = row
        if is_not_erased:
            erasures.start(replace(SYSTEM, environment=name), public_id(customer_id), connection)
        erasures.remove_some(customer_id, connection)
        return True
    with_environment = tables.recoveries, tables.audit_log, tables.usage, tables.event_types
    for table, condition in (
        *((each, each.c.environment == name) for each in with_environment),
        (tables.traffic, tables.traffic.c.endpoint_id == prefix),
        (tables.imports, starts_with(tables.imports.c.id, prefix)),
    ):
        if erasures.remove_chunk(connection, table, select(table).where(condition)):
            return True
    connection.execute(_table.delete().where(*its))
    return False


def _require_admin_of_all(actor: Actor) -> None:
    actor.require("administer")
    if not actor.in_all_environments:
        raise Forbidden("Only an admin key for all environments, `*`, can change them.")
