"""Reading attempts: what was sent, and what came back."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from dispatcher.common import ids
from dispatcher.common.errors import Conflict, NotFound
from dispatcher.contract.inputs import PageQuery
from dispatcher.contract.masking import mask_url, mask_urls_in, secret_parts
from dispatcher.contract.wire import bare, envelope
from dispatcher.db import packed_headers, paging
from dispatcher.db.encrypted import Unreadable, if_readable, is_encrypted, require_readable
from dispatcher.db.records import Record
from dispatcher.db.rows import ERASED_RESPONSE, DeliveryRow, EventRow
from dispatcher.db.statements import unindexed
from dispatcher.db.tables import attempts, deliveries, endpoints
from dispatcher.destinations import credentials, redaction
from dispatcher.engine import audit, batches, schedule
from dispatcher.engine.access import Actor, find, visible
from dispatcher.engine.services import Services
from dispatcher.views import Attempt, Delivery, Page

SHOWN_BYTES = 20_000
_SHORTEST_HIDDEN = 3


class _Request(Record, frozen=True):
    table = attempts

    id: str
    is_raw: bool
    packed_headers: bytes | None

    @property
    def headers(self) -> dict[str, str]:
        """Empty if the attempt came to no request."""
        return packed_headers.unpack(self.packed_headers, self.id) if self.packed_headers else {}


class _AttemptRow(_Request, frozen=True):
    trigger: str
    actor: str | None
    url: str
    duration_ms: int
    status_code: int | None
    error_code: str | None
    error: str | None
    response_headers: dict[str, str] | None
    response_body: str | None
    response_truncated: bool
    method: str | None
    batch_size: int | None
    error_detail: str | None
    transformed_url: str | None
    transformed_headers: dict[str, str] | None


class _LoggedRow(_AttemptRow, frozen=True):
    joined = (deliveries,)

    delivery_id: str
    event_id: str
    endpoint_id: str


class Logged(NamedTuple):
    attempt: Attempt
    delivery: str
    event: str
    endpoint: str


def of_delivery(
    services: Services, connection: Connection, actor: Actor, delivery: Delivery
) -> list[Attempt]:
    oldest_first = _AttemptRow.select().where(attempts.c.delivery_id == delivery.id).order_by(attempts.c.id)
    # Only as many as the delivery counted: one recorded since then would contradict its status.
    rows = _AttemptRow.all(connection, oldest_first.limit(delivery.attempt_count))
    hidden = _hidden(services, connection, actor, delivery.endpoint, rows)
    return [_view(row, actor, hidden) for row in rows]


def in_status_class(status_code: ColumnElement[int], hundreds: int) -> ColumnElement[bool]:
    """0 stands for no response."""
    return func.coalesce(status_code, 0).between(hundreds, hundreds + 99)


def list_attempts(
    services: Services, actor: Actor, query: PageQuery, *conditions: ColumnElement[bool]
) -> Page[Logged]:
    """Newest delivery first, and each one's newest attempt first, which needs no index of its own."""
    statement = _LoggedRow.select().where(unindexed(visible(actor, deliveries)), *conditions)
    with services.database.read() as connection:
        order = [deliveries.c.id, attempts.c.id]
        page = paging.page(connection, _LoggedRow, statement, order, query, lambda row: row)
        hidden = {
            each: _hidden(services, connection, actor, each, page.data)
            for each in {row.endpoint_id for row in page.data}
        }
    found = [
        Logged(_view(row, actor, hidden[row.endpoint_id]), row.delivery_id, row.event_id, row.endpoint_id)
        for row in page.data
    ]
    return Page(found, page.next_cursor, page.previous_cursor)


def get(services: Services, actor: Actor, event_id: str, attempt_id: str) -> Logged:
    its = deliveries.c.event_id == event_id, attempts.c.id == (attempt_id if attempt_id.isprintable() else "")
    for found in list_attempts(services, actor, PageQuery(), *its).data:
        return found
    raise NotFound("There is no such attempt.")


def erase_response(services: Services, actor: Actor, event_id: str, attempt_id: str) -> None:
    found = get(services, actor, event_id, attempt_id)
    actor.require("administer")
    with services.database.write() as connection:
        customer_id = find(connection, actor, DeliveryRow, found.delivery).customer_id
        erasing = attempts.update().where(attempts.c.id == attempt_id)
        connection.execute(erasing, ERASED_RESPONSE)
        audit.record(connection, actor, "response.erased", customer=customer_id, target=attempt_id)


def body(services: Services, actor: Actor, attempt_id: str) -> bytes:
    """The exact bytes of its request."""
    with services.database.read() as connection:
        its = select(attempts.c.delivery_id).where(attempts.c.id == attempt_id)
        delivery_id = connection.scalar(its) if attempt_id.isprintable() else None
    try:
        found = bodies(services, actor, delivery_id or "", attempt_id)
    except NotFound:
        raise NotFound("There is no such attempt.") from None
    if attempt_id not in found:
        with services.database.read() as connection:
            size = connection.scalar(select(attempts.c.batch_size).where(attempts.c.id == attempt_id))
            batch = size and batches.body_of(connection, attempt_id, size)
        if batch:
            whole, members = batch
            shown = (each.id for each in members)
            audit.record_reading(services, actor, audit.PAYLOAD_READ, members[0].customer_id, *shown)
            return whole
        if size:
            raise Conflict(
                "Another event of its batch has been erased or removed.", code=schedule.PAYLOAD_ERASED
            )
        raise NotFound("This attempt did not come to a request.")
    return found[attempt_id]


def bodies(services: Services, actor: Actor, delivery_id: str, whole: str | None = None) -> dict[str, bytes]:
    """By attempt. Unless code changed one, it is made again from the event, which spares the log a copy.

    A changed one is cut short after `SHOWN_BYTES`, except that of the attempt `whole`. Batches are left out.
    """
    stored, most = attempts.c.request_body, None if whole else SHOWN_BYTES + 1
    # An encrypted one can only be read whole.
    kept = stored if whole else case((is_encrypted(stored), stored), else_=func.substr(stored, 1, most))
    theirs = select(kept, *_Request.columns()).where(
        attempts.c.id == whole if whole else attempts.c.delivery_id == delivery_id,
        attempts.c.batch_size.is_(None),
    )
    with services.database.read() as connection:
        delivery = find(connection, actor, DeliveryRow, delivery_id)
        event = find(connection, actor, EventRow, delivery.event_id)
        if event.data is None:
            raise Conflict("The event's payload was erased.", code=schedule.PAYLOAD_ERASED)
        require_readable(event.data)
        raw = bare(event.data, event.content_type)
        enveloped = envelope(
            event.id, event.type, event.timestamp, event.customer_id, event.data, test=event.test
        )
        found = {}
        for changed, *columns in connection.execute(theirs).all():
            row = _Request(*columns)
            if whole:
                require_readable(changed)
            if not row.headers or isinstance(changed, Unreadable):
                continue
            found[row.id] = changed[:most] if changed is not None else raw if row.is_raw else enveloped
    audit.record_reading(services, actor, audit.PAYLOAD_READ, event.customer_id, event.id)
    return found


def _hidden(
    services: Services, connection: Connection, actor: Actor, endpoint_id: str, rows: Sequence[_AttemptRow]
) -> list[str]:
    if actor.can("secrets"):
        return []
    private = {part for row in rows for part in secret_parts(row.url)}
    its = select(endpoints.c.credentials).where(endpoints.c.id == endpoint_id)
    if stored := connection.scalar(its):
        secrets = credentials.decrypt(services.encryptor, stored)
        private |= redaction.of_credentials(secrets) | secret_parts(secrets.url or "")
    return redaction.spellings(private, _SHORTEST_HIDDEN)


def _view(row: _AttemptRow, reader: Actor, hidden: list[str]) -> Attempt:
    transformed_headers = if_readable(row.transformed_headers)
    return row.to(
        Attempt,
        actor=row.actor and reader.name_for(row.actor),
        method=row.method or "POST",
        url=mask_url(if_readable(row.transformed_url) or row.url),
        request_headers=row.headers | (transformed_headers or {}),
        error=if_readable(row.error_detail) or (row.error and mask_urls_in(row.error)),
        response_headers=redaction.masked_headers(if_readable(row.response_headers), hidden),
        response_body=redaction.masked(if_readable(row.response_body), hidden),
        created_at=ids.created_at(row.id),
    )
