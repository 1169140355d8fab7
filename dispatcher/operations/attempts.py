"""Reading attempts: what was sent, and what came back."""

from sqlalchemy import Connection, select

from dispatcher.base import ids
from dispatcher.base.errors import Conflict, NotFound
from dispatcher.contract.wire import envelope
from dispatcher.core import schedule
from dispatcher.core.access import Actor, find
from dispatcher.rules import credentials, echoes
from dispatcher.services import Services
from dispatcher.store.records import Record
from dispatcher.store.rows import DeliveryRow, EndpointRow, EventRow
from dispatcher.store.tables import attempts, audit_log, endpoints
from dispatcher.views import Attempt, Delivery

_SHORTEST_HIDDEN = 3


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


def of_delivery(
    services: Services, connection: Connection, actor: Actor, delivery: Delivery
) -> list[Attempt]:
    oldest_first = _AttemptRow.select().where(attempts.c.delivery_id == delivery.id).order_by(attempts.c.id)
    # Only as many as the delivery counted: one recorded since then would contradict its status.
    rows = _AttemptRow.all(connection, oldest_first.limit(delivery.attempt_count))
    private: set[str] = set()
    if not actor.can("manage"):
        private.update(*(echoes.of_query(row.url) for row in rows))
    its = select(endpoints.c.credentials).where(endpoints.c.id == delivery.endpoint)
    if not actor.can("secrets") and (sealed := connection.scalar(its)):
        private |= echoes.of_credentials(credentials.unseal(services.vault, sealed))
    hidden = echoes.spellings(private, _SHORTEST_HIDDEN)
    return [_view(row, actor, hidden) for row in rows]


def body(services: Services, actor: Actor, attempt_id: str) -> bytes:
    """The exact bytes of its request."""
    with services.database.read() as connection:
        its = select(attempts.c.delivery_id).where(attempts.c.id == attempt_id)
        delivery_id = connection.scalar(its) if attempt_id.isprintable() else None
    try:
        return bodies(services, actor, delivery_id or "")[attempt_id]
    except NotFound:
        raise NotFound("There is no such attempt.") from None


def bodies(services: Services, actor: Actor, delivery_id: str) -> dict[str, bytes]:
    """By attempt. They are made again from the event, which costs the log one flag instead of a copy."""
    with services.database.read() as connection:
        delivery = find(connection, actor, DeliveryRow, delivery_id)
        event = find(connection, actor, EventRow, delivery.event_id)
        if event.data is None:
            raise Conflict("The event's payload was erased.", code=schedule.PAYLOAD_ERASED)
        whole = envelope(
            event.id, event.type, event.timestamp, event.customer_id, event.data, test=event.test
        )
        made = connection.execute(
            select(*attempts.c["id", "is_raw"]).where(attempts.c.delivery_id == delivery_id)
        )
        formats: dict[str, bool | None] = dict(made.all())
        if unknown := [attempt_id for attempt_id, is_raw in formats.items() if is_raw is None]:
            endpoint = find(connection, actor, EndpointRow, delivery.endpoint_id)
            formats |= {each: _format_then(connection, endpoint, each) == "raw" for each in unknown}
        return {attempt_id: event.data if is_raw else whole for attempt_id, is_raw in formats.items()}


def _format_then(connection: Connection, endpoint: EndpointRow, attempt_id: str) -> str:
    """For an attempt that did not store it: what the next change of it found, or else today's."""
    later = select(audit_log.c.before).where(
        audit_log.c.target == endpoint.id, audit_log.c.id >= ids.floor("aud", ids.created_at(attempt_id))
    )
    changes = connection.scalars(later.order_by(audit_log.c.id)).all()
    return next(
        (str(each["body_format"]) for each in changes if "body_format" in (each or {})), endpoint.body_format
    )


def _view(row: _AttemptRow, reader: Actor, hidden: list[str]) -> Attempt:
    """Customers learn that staff resent something, but not who."""
    is_anonymous = not reader.can("audit") and (row.actor or "").startswith(("staff:", "cli:"))
    return row.to(
        Attempt,
        actor="staff" if is_anonymous else row.actor,
        url=reader.url(row.url),
        error=row.error and reader.url(row.error),
        response_headers=echoes.masked_headers(row.response_headers, hidden),
        response_body=echoes.masked(row.response_body, hidden),
        created_at=ids.created_at(row.id),
    )
