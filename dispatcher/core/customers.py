"""Customers: the product's tenants, named by the product's own ids."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Connection, select

from dispatcher.base import clock
from dispatcher.base.errors import Locked
from dispatcher.contract import documents
from dispatcher.contract.inputs import CustomerChange, ForCustomer, PageQuery
from dispatcher.core.access import Actor, find, not_erased, visible
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.rows import CustomerRow
from dispatcher.store.statements import among, upsert
from dispatcher.store.tables import (
    customers,
    erasures,
)
from dispatcher.views import Customer, Page


def ensure(connection: Connection, customer_ids: Iterable[str], made_at: datetime | None = None) -> None:
    """A customer exists from its first use. `made_at` is the time on what is about to be stored for them."""
    now = clock.now()
    if wanted := sorted(customer_ids):
        # An erasure that is dated later, as by a clock that runs ahead, would take the new rows with it.
        later = select(erasures.c.at).where(
            among(erasures.c.customer_id, wanted), erasures.c.at > (made_at or now)
        )
        if connection.scalar(later.limit(1)):
            raise Locked("This customer has only just been erased. Try again shortly.")
        # One who is being erased keeps their row, and starts afresh in it.
        connection.execute(
            customers.update().where(among(customers.c.id, wanted), ~not_erased(customers)),
            {"created_at": now},
        )
        rows = [{"id": customer_id, "created_at": now} for customer_id in wanted]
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


def _view(row: CustomerRow) -> Customer:
    return row.to(Customer)
