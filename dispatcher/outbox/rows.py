"""The outbox table, and writing to it."""

import hashlib
import inspect
from typing import TYPE_CHECKING, Any, Unpack

import msgspec
from sqlalchemy import (
    BLANK_SCHEMA,
    BigInteger,
    Column,
    Connection,
    DateTime,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    func,
    text,
)

from dispatcher.base import clock, ids
from dispatcher.client import fields, values
from dispatcher.contract import documents
from dispatcher.contract.inputs import NewEvent

if TYPE_CHECKING:
    from sqlalchemy.orm import Session, scoped_session

    Transaction = Session | scoped_session[Any] | Connection

_WAITING = text("rejection IS NULL")


def table(metadata: MetaData) -> Table:
    """Declares `webhook_outbox` among the product's own tables, so that its migrations create it."""
    return Table(
        "webhook_outbox",
        metadata,
        Column("position", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        # Not unique: a repeat must not fail the product's transaction. The dispatcher merges it.
        Column("id", String(64), nullable=False),
        Column("event", Text, nullable=False),
        Column(
            "created_at", DateTime(timezone=True), nullable=False, server_default=func.current_timestamp()
        ),
        Column("rejection", Text),
        Index("webhook_outbox_waiting", "position", postgresql_where=_WAITING, sqlite_where=_WAITING),
        sqlite_autoincrement=True,
        # Not the metadata's default schema: `emit` and the forwarder use the bare name.
        schema=BLANK_SCHEMA,
    )


OUTBOX = table(MetaData())


def emit(session: "Transaction", **event: Unpack[fields.NewEvent]) -> str:
    """Adds an event to the session's or connection's transaction, and returns the event's id.

    It neither commits nor uses the network. An event that the API would never take raises here.
    """
    if inspect.iscoroutinefunction(session.execute):
        # Its `execute` would return a coroutine that nobody awaits, and the event would be lost.
        raise TypeError("With asyncio, use `await session.run_sync(outbox.emit, customer=..., ...)`.")
    new = documents.decode(values.encode(event), NewEvent)
    new.check()
    event_id = new.id or _id_for(new)
    new.timestamp = new.timestamp or clock.now()
    given = {name: value for name, value in msgspec.structs.asdict(new).items() if value is not None}
    session.execute(OUTBOX.insert(), {"id": event_id, "event": msgspec.json.encode(given).decode()})
    return event_id


def read(event_id: str, document: str | bytes) -> dict[str, Any]:
    """A row as the API's request. Values stay raw, and fields that we do not know are passed on."""
    encoded = document.encode() if isinstance(document, str) else document
    return {**documents.decode(encoded, dict[str, msgspec.Raw]), "id": event_id}


def _id_for(event: NewEvent) -> str:
    """The same key gives the same id, even after the first row has been forwarded and deleted."""
    if event.idempotency_key is None:
        return ids.new("evt")
    return "evt_" + hashlib.sha256(f"{event.customer_id} {event.idempotency_key}".encode()).hexdigest()[:40]
