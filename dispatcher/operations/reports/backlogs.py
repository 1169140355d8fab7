"""Counts of unsuccessful deliveries. None reads the successful part of the log."""

from sqlalchemy import ColumnElement, Connection, ScalarSelect, func, select

from dispatcher.base import ids
from dispatcher.store.tables import deliveries, endpoints
from dispatcher.views import Backlog


def count(*conditions: ColumnElement[bool], up_to: int | None = None) -> ScalarSelect[int]:
    """A result above `up_to` means only that there are more, and keeps the cost flat."""
    some = select(deliveries.c.id).where(*conditions).correlate(endpoints)
    if up_to is not None:
        # In the index's order, or PostgreSQL may scan the table in the hope of filling the limit early.
        some = some.order_by(deliveries.c.id).limit(up_to + 1)
    return select(func.count()).select_from(some.subquery()).scalar_subquery()


def measure(connection: Connection, *conditions: ColumnElement[bool]) -> Backlog:
    first = select(deliveries.c.id).where(*conditions).order_by(deliveries.c.id).limit(1).scalar_subquery()
    found, oldest = connection.execute(select(count(*conditions), first)).one()
    return Backlog(count=found, oldest_created_at=ids.created_at(oldest) if oldest else None)
