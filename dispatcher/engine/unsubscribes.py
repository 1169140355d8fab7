"""Remembers who has unsubscribed from a customer's e-mail, however their address is spelled."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from dispatcher.common import tokens
from dispatcher.db.statements import upsert
from dispatcher.db.tables import unsubscribes


def add(connection: Connection, customer_id: str, address: str) -> None:
    adding = upsert(connection, unsubscribes).values(digest=_digest(customer_id, address))
    connection.execute(adding.on_conflict_do_nothing())


def remove(connection: Connection, customer_id: str, address: str) -> None:
    connection.execute(unsubscribes.delete().filter_by(digest=_digest(customer_id, address)))


def among(connection: Connection, customer_id: str, addresses: Iterable[str]) -> list[str]:
    """Those of `addresses` that have unsubscribed."""
    digests = {each: _digest(customer_id, each) for each in addresses}
    stored = set(connection.scalars(select(unsubscribes).where(unsubscribes.c.digest.in_(digests.values()))))
    return [each for each, digest in digests.items() if digest in stored]


def mailbox(address: str) -> str:
    """Mail servers ignore case and a `+tag`. Gmail also ignores full stops, and has two domains."""
    name, _, domain = address.lower().rpartition("@")
    name = name.partition("+")[0] or name
    if domain in ("gmail.com", "googlemail.com"):
        return f"{name.replace('.', '')}@gmail.com"
    return f"{name}@{domain}"


def _digest(customer_id: str, address: str) -> str:
    return tokens.digest(f"{customer_id} {mailbox(address)}")
