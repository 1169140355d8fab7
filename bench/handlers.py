"""The receiver's handlers in the benchmark: one that only reads its event, and one that writes a row."""

from sqlalchemy import text
from sqlalchemy.orm import Session

from dispatcher.receiver import Event, Router

router = Router()
_INSERT = text("INSERT INTO effects VALUES (:event, :invoice)")


@router.on("invoice.read")
def read(event: Event, _session: Session) -> str:
    return event.payload["data"]["id"]


@router.on("invoice.written")
def write(event: Event, session: Session) -> None:
    session.execute(_INSERT, {"event": event.id, "invoice": read(event, session)})
