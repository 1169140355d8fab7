"""Erasing a customer. It takes effect in one transaction, and a long log is then removed by the workers."""

from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection, Select, func, select

from dispatcher.common import clock
from dispatcher.common.errors import NotFound
from dispatcher.contract.inputs import SYSTEM_CUSTOMER
from dispatcher.db.rows import CustomerRow
from dispatcher.db.statements import among, upsert
from dispatcher.db.tables import (
    alerts,
    answers,
    api_keys,
    customers,
    endpoints,
    erasures,
    event_references,
    events,
    grants,
    imports,
    letters,
    portal_links,
    recoveries,
    traffic,
)
from dispatcher.engine import audit
from dispatcher.engine.access import Actor, find
from dispatcher.engine.services import Services

_EVENTS_AT_ONCE = 200
_DELIVERIES_AT_ONCE = 1000
_CHUNKS_WHILE_CALLER_WAITS = 10


def erase_customer(services: Services, actor: Actor, customer_id: str) -> None:
    """Calling it again goes on with an erasure that is unfinished."""
    try:
        services.queues.forget(services.database.transact(partial(_start, actor, customer_id)))
    except NotFound:
        with services.database.read() as connection:
            if actor.customer or not actor.can("administer") or customer_id not in unfinished(connection):
                raise
    services.database.in_chunks(partial(remove_some, customer_id), _CHUNKS_WHILE_CALLER_WAITS)


def unfinished(connection: Connection) -> list[str]:
    return list(connection.scalars(select(erasures.c.customer_id).order_by(erasures.c.at)))


def remove_some(customer_id: str, connection: Connection) -> bool:
    """Returns whether to call again. Safe from any number of processes."""
    ours = erasures.c.customer_id == customer_id
    at = connection.scalar(select(erasures.c.at).where(ours).with_for_update())
    if at is None:
        return False
    old_endpoints = select(endpoints.c.id).where(
        endpoints.c.customer_id == customer_id, endpoints.c.created_at < at
    )
    endpoint_ids = connection.scalars(old_endpoints).all()
    most = max(1, min(_EVENTS_AT_ONCE, _DELIVERIES_AT_ONCE // max(1, len(endpoint_ids))))
    for chosen in (_notices_about(customer_id, at), events_of(customer_id, at)):
        chunk = connection.scalars(chosen.limit(most)).all()
        connection.execute(events.delete().where(among(events.c.id, chunk)))
        if len(chunk) == most:
            return True
    connection.execute(traffic.delete().where(among(traffic.c.endpoint_id, endpoint_ids)))
    connection.execute(endpoints.delete().where(among(endpoints.c.id, endpoint_ids)))
    connection.execute(customers.delete().where(customers.c.id == customer_id, customers.c.created_at < at))
    connection.execute(erasures.delete().where(ours))
    return False


def events_of(customer_id: str, before: datetime) -> Select[str]:
    return select(events.c.id).where(events.c.customer_id == customer_id, events.c.created_at < before)


def _notices_about(customer_id: str, before: datetime) -> Select[str]:
    about = event_references.c.reference == customer_id, event_references.c.created_at < before
    return select(events.c.id).join(event_references).where(*about, events.c.customer_id == SYSTEM_CUSTOMER)


def _start(actor: Actor, customer_id: str, connection: Connection) -> list[str]:
    """Hides all of the customer's data at once, and returns the ids of their endpoints."""
    customer = find(connection, actor, CustomerRow, customer_id, lock=True)
    actor.require("administer")
    stopped = {
        "status": "deleted",
        "credentials": "",
        "idempotency_key": None,
        "failing_since": None,
        "uid": None,
        "metadata": None,
        "warn_at": None,
        "poll_digest": None,
    }
    stopping = endpoints.update().where(endpoints.c.customer_id == customer_id).values(stopped)
    theirs = connection.execute(stopping.returning(*endpoints.c["id", "created_at"])).all()
    # The erasure is dated after every row of theirs, even if another machine's clock runs ahead.
    newest = connection.scalar(
        select(func.max(events.c.created_at)).where(events.c.customer_id == customer_id)
    )
    made = [clock.now(), customer.created_at, newest or clock.EPOCH, *(row.created_at for row in theirs)]
    at = {"at": max(made) + timedelta(microseconds=1)}
    marking = upsert(connection, erasures).values(customer_id=customer_id, **at)
    connection.execute(marking.on_conflict_do_update(index_elements=[erasures.c.customer_id], set_=at))
    blank = {column.name: None for column in customers.c if column.nullable}
    connection.execute(customers.update().where(customers.c.id == customer_id), blank)
    for table in (api_keys, portal_links, recoveries, answers, grants, alerts, letters):
        connection.execute(table.delete().where(table.c.customer_id == customer_id))
    imported = imports.update().where(imports.c.customer_id == customer_id)
    connection.execute(imported.values(customer_id=None, state=""))  # The ids stay, so no import undoes this.
    audit.forget_customer(connection, customer_id)
    audit.record(connection, actor, "customer.deleted", customer=customer_id, target=customer_id)
    return [row.id for row in theirs]
