"""Lets whoever takes an abandoned event next tell a timeout from a crash: only a timeout leaves a note.

On SQLite the note is a file beside the database, since the stuck handler may hold the only write lock.
"""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import update

from dispatcher.contract import durations
from dispatcher.db.database import Database
from dispatcher.receiver.tables import events

_NOTE = "The handler is "


def leave_note(database: Database, holder: str, inbox_id: str, timeout: float, place: str) -> None:
    """The claim stays, since a handler that cannot be killed may yet finish."""
    note = f"{_NOTE}still running after {durations.in_words(timeout)}{place}."
    if database.is_sqlite:
        _file(database, inbox_id).write_text(note, "utf-8")
        return
    with database.write() as connection:
        connection.execute(update(events).filter_by(id=inbox_id, claimed_by=holder).values(last_error=note))


def error_of(database: Database, inbox_id: str, last_error: str | None) -> str | None:
    """None if the abandoned attempt did not time out."""
    note = last_error or ""
    if database.is_sqlite:
        with suppress(OSError):
            note = _file(database, inbox_id).read_text("utf-8", "replace")
    return note.replace(_NOTE, "The handler was ", 1) if note.startswith(_NOTE) else None


def remove_note(database: Database, inbox_id: str) -> None:
    """Elsewhere than on SQLite, the attempt's outcome overwrites it."""
    if database.is_sqlite:
        with suppress(OSError):
            _file(database, inbox_id).unlink()


def _file(database: Database, inbox_id: str) -> Path:
    return Path(f"{database.url.database}-timeout-{inbox_id}")
