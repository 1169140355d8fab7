"""Who is asking, what they may do, and which rows they can see."""

import re
from dataclasses import dataclass
from typing import Literal, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, true

from dispatcher.base.errors import Forbidden, NotFound
from dispatcher.store import tables
from dispatcher.store.records import Record

R = TypeVar("R", bound=Record)
Role = Literal["admin", "emit", "support", "viewer", "customer", "customer_viewer"]
Permission = Literal["emit", "read", "manage", "secrets", "audit", "administer"]

_GRANTS: dict[Role, set[Permission]] = {
    "admin": {"emit", "read", "manage", "secrets", "audit", "administer"},
    "emit": {"emit"},
    "support": {"read", "manage", "audit"},
    "viewer": {"read", "audit"},
    "customer": {"read", "manage", "secrets"},
    "customer_viewer": {"read"},
}
_NEEDS: dict[Permission, str] = {
    "emit": "Emitting events needs an admin or emit key.",
    "read": "This key can only emit events. Use an admin or customer key.",
    "manage": "This access cannot change or resend anything. Ask for one that can.",
    "secrets": "This access cannot see or set secrets. Ask an admin.",
    "audit": "Only staff and admin keys can see this.",
    "administer": "Only an admin can do this.",
}
_POSSIBLE_ID = re.compile(r"[!-~]{1,128}")


@dataclass(frozen=True)
class Actor:
    """`name` goes into the audit log. With a `customer`, everything else is out of sight."""

    name: str
    role: Role
    customer: str | None = None

    def can(self, permission: Permission) -> bool:
        return permission in _GRANTS[self.role]

    def require(self, permission: Permission) -> None:
        if not self.can(permission):
            raise Forbidden(_NEEDS[permission])

    def require_customer(self, customer_id: str) -> None:
        if self.customer not in (None, customer_id) or not _POSSIBLE_ID.fullmatch(customer_id):
            raise NotFound("There is no such customer.")


SYSTEM = Actor("system", "admin")


def visible(actor: Actor, table: Table, customer: str | None = None) -> ColumnElement[bool]:
    """The condition that every lookup starts from. `customer` narrows it further."""
    actor.require("read")
    if customer is not None:
        actor.require_customer(customer)
    owner = table.c.id if table is tables.customers else table.c.customer_id
    wanted = customer or actor.customer
    return true() if wanted is None else owner == wanted


def find(
    connection: Connection,
    actor: Actor,
    record: type[R],
    row_id: str,
    *conditions: ColumnElement[bool],
    lock: bool = False,
) -> R:
    """One row by id. Another customer's row is not found, just like one that does not exist."""
    table = record.table
    statement = record.select().where(visible(actor, table), table.c.id == row_id, *conditions)
    if lock:
        # FOR NO KEY UPDATE, which lets other transactions go on inserting rows that refer to this one.
        statement = statement.with_for_update(of=table, key_share=True)
    row = record.first(connection, statement) if _POSSIBLE_ID.fullmatch(row_id) else None
    if row is None:
        noun = re.sub("ie$", "y", table.name.removeprefix("webhook_").removesuffix("s")).replace("_", " ")
        raise NotFound(f"There is no such {noun}.")
    return row
