"""Reading deliveries and their attempts; resending and cancelling them."""

from collections.abc import Sequence

from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, and_, literal, select, text

from dispatcher.base import ids
from dispatcher.base.errors import Conflict
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.core import audit, lifecycle, schedule
from dispatcher.core.access import Actor, find, not_erased, visible
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.records import Record
from dispatcher.store.rows import DeliveryAtEndpoint
from dispatcher.store.statements import sqlite_hint, unindexed
from dispatcher.store.tables import IS_UNSUCCESSFUL, attempts, deliveries, endpoints, event_references
from dispatcher.views import Attempt, Delivery, DeliveryDetail, Page


class _AttemptRow(Record, frozen=True):
    table = attempts

    id: str
    trigger: str
    actor: str | None
    url: str
    request_headers: dict[str, str]
    duration_ms: int
    status_code: int | None
    error_code: str | None
    error: str | None
    response_headers: dict[str, str] | None
    response_body: str | None
    response_truncated: bool


def has_status(status: str) -> ColumnElement[bool]:
    """In the form that the partial indexes can serve."""
    # A constant, so that a plan which is made once for all parameters can use them too.
    condition = deliveries.c.status == literal(status, literal_execute=True)
    hint = sqlite_hint(text(f"{deliveries.name}.{IS_UNSUCCESSFUL}"))
    return condition if status == "succeeded" else and_(condition, hint)


def get(services: Services, actor: Actor, delivery_id: str) -> DeliveryDetail:
    with services.database.read() as connection:
        delivery = _view(find(connection, actor, DeliveryAtEndpoint, delivery_id))
        # Only as many as the delivery counted: one recorded since then would contradict its status.
        oldest_first = (
            _AttemptRow.select().where(attempts.c.delivery_id == delivery_id).order_by(attempts.c.id)
        )
        rows = _AttemptRow.all(connection, oldest_first.limit(delivery.attempt_count))
        made = [_attempt(row, actor) for row in rows]
    return DeliveryDetail(**asdict(delivery), attempts=made)


def list_deliveries(services: Services, actor: Actor, query: DeliveryQuery) -> Page[Delivery]:
    columns = deliveries.c
    conditions = [
        _in_sight(actor, query),
        *paging.matching(query, endpoint=columns.endpoint_id, type=columns.type, cause=columns.cause),
        *paging.made_between(columns.id, "dlv", query),
        *([has_status(query.status)] if query.status else []),
    ]
    if query.event or query.reference:
        # SQLite would rather walk a customer's whole log in order than sort one event's few deliveries.
        conditions = [unindexed(*conditions), *paging.matching(query, event=columns.event_id)]
    statement = DeliveryAtEndpoint.select().where(*conditions)
    if query.reference:
        referring = select(event_references.c.event_id).where(event_references.c.reference == query.reference)
        statement = statement.where(columns.event_id.in_(referring))
    with services.database.read() as connection:
        return paging.page(connection, DeliveryAtEndpoint, statement, [columns.id], query, _view)


def _in_sight(actor: Actor, query: DeliveryQuery) -> ColumnElement[bool]:
    if not query.endpoint:
        return visible(actor, deliveries, query.customer)
    # Asked once, of the endpoint. Given both columns of a delivery, PostgreSQL takes them to be
    # independent, expects few matches, and reads and sorts the endpoint's whole log.
    owned = select(endpoints.c.id).where(endpoints.c.id == query.endpoint)
    return and_(
        owned.where(visible(actor, endpoints, query.customer)).correlate(None).exists(),
        not_erased(deliveries),
    )


def resend(services: Services, actor: Actor, delivery_ids: Sequence[str]) -> list[Delivery]:
    """All of them or, if one is refused, none."""

    def work(connection: Connection) -> list[Delivery]:
        rows = [find(connection, actor, DeliveryAtEndpoint, each) for each in sorted(set(delivery_ids))]
        actor.require("manage")
        for row in rows:
            if code := schedule.refusal(row.endpoint_status, row.erased):
                raise Conflict(schedule.REFUSALS[code], code=code)
        lifecycle.restart(connection, rows, "resend", actor.name)
        return [_audited(connection, actor, "delivery.resent", row) for row in rows]

    resent = services.database.transact(work)
    services.queues.nudge({delivery.endpoint for delivery in resent})
    return resent


def cancel(services: Services, actor: Actor, delivery_id: str) -> Delivery:
    with services.database.write() as connection:
        row = find(connection, actor, DeliveryAtEndpoint, delivery_id, lock=True)
        actor.require("manage")
        if row.status == "cancelled":
            return _view(row)
        if row.next_attempt_at is None:
            raise Conflict(
                f"The delivery is already {row.status}, so nothing is left to cancel.", code="not_pending"
            )
        lifecycle.withdraw(connection, deliveries.c.id == delivery_id, schedule.CANCELLED)
        cancelled = _audited(connection, actor, "delivery.cancelled", row)
    # On an ordered endpoint, the next in line may go now.
    services.queues.nudge([row.endpoint_id], requeue=True)
    return cancelled


def _audited(connection: Connection, actor: Actor, action: str, before: DeliveryAtEndpoint) -> Delivery:
    after = _view(find(connection, actor, DeliveryAtEndpoint, before.id))
    audit.record(
        connection,
        actor,
        action,
        customer=after.customer,
        target=after.id,
        before={"status": before.status},
        after={"status": after.status},
    )
    return after


def _attempt(row: _AttemptRow, reader: Actor) -> Attempt:
    """Customers learn that staff resent something, but not who."""
    is_hidden = not reader.can("audit") and (row.actor or "").startswith(("staff:", "cli:"))
    return row.to(Attempt, actor="staff" if is_hidden else row.actor, created_at=ids.created_at(row.id))


def _view(row: DeliveryAtEndpoint) -> Delivery:
    refusal = schedule.refusal(row.endpoint_status, row.erased)
    return row.to(
        Delivery,
        customer=row.customer_id,
        event=row.event_id,
        endpoint=row.endpoint_id,
        resend_refusal=refusal and schedule.REFUSALS[refusal],
        created_at=ids.created_at(row.id),
    )
