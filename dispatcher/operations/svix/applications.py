"""Customers as Svix's API names them: by an `app_id` that never changes, or by a `uid` that may.

An application's first uid becomes its customer's id, so our own API takes the product's name for it.
A customer that our own API made has no `app_id`, and its id serves as both names.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, or_, select

from dispatcher.common import ids
from dispatcher.common.errors import Conflict, NotFound
from dispatcher.contract.environments import is_system, public_id
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, PageQuery
from dispatcher.db import paging, tables
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.index_ranges import Range
from dispatcher.db.rows import EXISTING_ENDPOINT, CustomerRow
from dispatcher.db.statements import among
from dispatcher.db.windows import Search
from dispatcher.engine import customers
from dispatcher.engine.access import Actor, find, not_erased, own_range, visible
from dispatcher.engine.services import Services
from dispatcher.operations.svix.shapes.queries import ApplicationQuery
from dispatcher.views import Customer, Page

_table = tables.customers
# Printable ASCII, without the separator of a stored id.
_POSSIBLE_NAME = re.compile(r"[!-}]{1,256}")
APP_ID = re.compile(r"app_([0-9A-Za-z]{27}|[0-9a-f]{33})")
_LONGEST_CUSTOMER_ID = 128
_NAMED = CustomerRow.select().where(
    or_(*(among(column, "names") for column in _table.c["id", "app_id", "uid"])), not_erased(_table)
)


class AppLookup:
    """Finds customers by their names in Svix's API. Concurrent lookups share a query, for `bench svix`."""

    def __init__(self, services: Services, gather: Callable[[], object] = lambda: None) -> None:
        self._services = services
        self._look_up = GroupCommit(self._read, gather=gather)

    def find(self, actor: Actor, name: str) -> Customer:
        stored = actor.stored_id(name)
        row = self._look_up([stored]).get(stored) if _POSSIBLE_NAME.fullmatch(name) else None
        if row is None or is_system(row.id) or actor.stored_customer() not in (None, row.id):
            raise NotFound("There is no such application.")
        return customers.view(row)

    def customer_ids(self, actor: Actor, given: Iterable[object]) -> dict[str, str]:
        """By application id, which our own API takes too. Any other name costs no lookup."""
        names = {actor.stored_id(each) for each in given if isinstance(each, str) and APP_ID.fullmatch(each)}
        rows = self._look_up(names) if names else {}
        return {public_id(name): public_id(rows[name].id) for name in names & rows.keys()}

    def _read(self, calls: list[Collection[str]]) -> list[dict[str | None, CustomerRow]]:
        with self._services.database.read() as connection:
            rows = CustomerRow.all(connection, _NAMED, {"names": set(chain.from_iterable(calls))})
        by_name = {row.uid: row for row in rows} | {row.app_id or row.id: row for row in rows}
        return [by_name] * len(calls)


def create(
    services: Services, actor: Actor, values: Mapping[str, Any], imported_id: str | None = None
) -> Customer:
    """With an `imported_id`, it takes over a customer that our own API made under its uid."""
    actor.require("emit")  # As a customer exists from its first event.
    app_id, uid = imported_id or ids.new("app"), values["uid"]

    def work(connection: Connection) -> tuple[Customer, dict[str, str]]:
        holder = adoptable(connection, actor, uid)
        if holder and not imported_id:
            raise _taken(holder)
        customer_id = uid if uid and len(uid) <= _LONGEST_CUSTOMER_ID else app_id
        customer_id = holder.id if holder else actor.stored_id(customer_id)
        customers.ensure(connection, [customer_id])
        its = CustomerRow.select().where(_table.c.id == customer_id)
        row = CustomerRow.one(connection, its.with_for_update(key_share=True))
        if row.app_id:  # A concurrent request has just created it.
            raise _taken()
        return customers.save(connection, services.settings, actor, row, {**values, "app_id": app_id})

    customer, to_requeue = services.database.transact(work)
    services.queues.mark_due(to_requeue, requeue=True)
    return customer


def revise(
    services: Services, actor: Actor, customer_id: str, revised: Callable[[Customer], Mapping[str, Any]]
) -> Customer:
    """`revised` gets the customer as they are, and returns the values to change."""

    def work(connection: Connection) -> tuple[Customer, dict[str, str]]:
        row = find(connection, actor, CustomerRow, customer_id, lock=True)
        actor.require("administer")
        values = revised(customers.view(row))
        if (holder := _holder(connection, actor, values.get("uid"))) and holder.id != row.id:
            raise _taken(holder)
        return customers.save(connection, services.settings, actor, row, values)

    customer, to_requeue = services.database.transact(work)
    services.queues.mark_due(to_requeue, requeue=True)
    return customer


def list_applications(
    services: Services, actor: Actor, query: PageQuery, wanted: ApplicationQuery
) -> Page[Customer]:
    actor.require("account")
    conditions = [visible(actor, _table), _table.c.id != actor.stored_id(SYSTEM_CUSTOMER)]

    def has_endpoint(*only: ColumnElement[bool]) -> ColumnElement[bool]:
        theirs = select(tables.endpoints.c.id).where(tables.endpoints.c.customer_id == _table.c.id)
        # Not EXISTS, which PostgreSQL may answer by reading every endpoint once.
        return theirs.where(EXISTING_ENDPOINT, *only).limit(1).scalar_subquery().is_not(None)

    if wanted.exclude_apps_with_no_endpoints:
        conditions.append(has_endpoint())
    if wanted.exclude_apps_with_disabled_endpoints:
        conditions.append(~has_endpoint() | has_endpoint(tables.endpoints.c.status != "disabled"))
    if wanted.exclude_apps_with_svix_play_endpoints:
        is_elsewhere = ~tables.endpoints.c.url.startswith("https://play.svix.com/")
        conditions.append(~has_endpoint() | has_endpoint(is_elsewhere))
    order = [_table.c.created_at, _table.c.id]
    own = (
        Range(order[1:], {_table.c.id: [actor.stored_id(actor.customer)]}, through=_table.c.id)
        if actor.customer
        else own_range(actor, order)
    )
    return paging.filtered_page(
        services.database, CustomerRow, Search(conditions, order, own), query, customers.view
    )


def adoptable(connection: Connection, actor: Actor, uid: str | None) -> CustomerRow | None:
    """The customer that an imported application with this uid would become."""
    if (holder := _holder(connection, actor, uid)) and holder.app_id:
        raise _taken(holder)
    return holder


def _holder(connection: Connection, actor: Actor, uid: str | None) -> CustomerRow | None:
    """An earlier uid that is still a customer's id is taken too, or it would mean another in each API."""
    if uid == SYSTEM_CUSTOMER:
        raise _taken()
    return CustomerRow.first(connection, _NAMED, {"names": [actor.stored_id(uid)]}) if uid else None


def _taken(holder: CustomerRow | None = None) -> Conflict:
    detail = (
        f"already names the customer `{public_id(holder.id)}`."
        if holder
        else "already names another application."
    )
    return Conflict(detail, code="uid_taken", field="uid")
