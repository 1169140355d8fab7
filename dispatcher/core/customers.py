"""Customers: the product's tenants, named by the product's own ids."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from sqlalchemy import Connection, Select, select

from dispatcher.base import clock
from dispatcher.contract import documents
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, CustomerChange, ForCustomer, PageQuery
from dispatcher.core import audit
from dispatcher.core.access import Actor, find, visible
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.rows import CustomerRow
from dispatcher.store.statements import among, upsert
from dispatcher.store.tables import (
    audit_log,
    customers,
    endpoints,
    event_references,
    events,
    traffic,
)
from dispatcher.views import Customer, Page

_EVENTS_AT_ONCE = 200


def ensure(connection: Connection, customer_ids: Iterable[str]) -> None:
    """A customer exists from its first use."""
    now = clock.now()
    if rows := [{"id": customer_id, "created_at": now} for customer_id in sorted(customer_ids)]:
        connection.execute(upsert(connection, customers).on_conflict_do_nothing(), rows)


def get(services: Services, actor: Actor, customer_id: str) -> Customer:
    with services.database.read() as connection:
        return _view(find(connection, actor, CustomerRow, customer_id))


def list_customers(services: Services, actor: Actor, query: PageQuery) -> Page[Customer]:
    statement = CustomerRow.select().where(visible(actor, customers))
    with services.database.read() as connection:
        return paging.page(
            connection, CustomerRow, statement, [customers.c.created_at, customers.c.id], query, _view
        )


def put(services: Services, actor: Actor, customer_id: str, change: CustomerChange) -> Customer:
    documents.convert({"customer": customer_id}, ForCustomer)
    actor.require_customer(customer_id)
    actor.require("administer")
    with services.database.write() as connection:
        ensure(connection, [customer_id])
        renaming = customers.update().where(customers.c.id == customer_id).values(name=change.name)
        return _view(CustomerRow.one(connection, renaming.returning(*CustomerRow.columns())))


def delete(services: Services, actor: Actor, customer_id: str) -> None:
    """Erases everything of theirs, in short transactions. If it is cut short, call it again."""
    theirs = endpoints.c.customer_id == customer_id
    with services.database.write() as connection:
        find(connection, actor, CustomerRow, customer_id)
        actor.require("administer")
        stopping = endpoints.update().where(theirs).values(status="deleted").returning(endpoints.c.id)
        endpoint_ids = connection.scalars(stopping).all()

    notices_about_them = (
        select(events.c.id)
        .join(event_references)
        .where(event_references.c.reference == customer_id, events.c.customer_id == SYSTEM_CUSTOMER)
    )
    for chosen in (select(events.c.id).where(events.c.customer_id == customer_id), notices_about_them):
        services.database.in_chunks(partial(_delete_events, chosen))

    def delete_the_rest(connection: Connection) -> None:
        connection.execute(traffic.delete().where(traffic.c.endpoint_id.in_(endpoint_ids)))
        connection.execute(audit_log.delete().where(audit_log.c.customer_id == customer_id))
        connection.execute(customers.delete().where(customers.c.id == customer_id))
        audit.record(connection, actor, "customer.deleted", target=customer_id)

    services.database.transact(delete_the_rest)
    services.queues.forget(endpoint_ids)


def _delete_events(chosen: Select[Any], connection: Connection) -> int:
    chunk = connection.scalars(chosen.limit(_EVENTS_AT_ONCE)).all()
    return connection.execute(events.delete().where(among(events.c.id, chunk))).rowcount


def _view(row: CustomerRow) -> Customer:
    return row.to(Customer)
