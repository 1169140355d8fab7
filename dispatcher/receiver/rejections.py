"""The latest rejection of each kind at each source, so that the page can say why nothing arrives."""

import threading
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Row

from dispatcher.common import clock
from dispatcher.common.errors import Misconfigured, Unavailable
from dispatcher.contract.text import storable
from dispatcher.db.database import Database
from dispatcher.db.statements import upsert
from dispatcher.receiver.tables import rejections

_MAX_DETAIL = 1024
_RECENT_SECONDS = 7 * 86400
# Anyone can cause a rejection, so rejections must not be able to keep the database writing.
_SECONDS_BETWEEN_WRITES = 5


class RejectionLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_write: dict[tuple[str, str], float] = {}

    def record(self, source: str, code: str, detail: str) -> None:
        if time.monotonic() < self._next_write.get((source, code), 0):
            return
        self._next_write[source, code] = time.monotonic() + _SECONDS_BETWEEN_WRITES
        # In the background, since a handler may be holding SQLite's lock.
        threading.Thread(target=self._write, args=[source, code, detail], daemon=True).start()

    def _write(self, source: str, code: str, detail: str) -> None:
        latest = {"detail": storable(detail, _MAX_DETAIL), "at": clock.now()}
        with suppress(Unavailable, Misconfigured), self._database.write() as connection:
            adding = upsert(connection, rejections).values(source=source, code=code, **latest)
            connection.execute(
                adding.on_conflict_do_update(index_elements=rejections.primary_key, set_=latest)
            )

    def recent(self) -> list[Row[Any]]:
        """Rows of the table, newest first."""
        recent = rejections.select().where(rejections.c.at > clock.after(-_RECENT_SECONDS))
        with self._database.read() as connection:
            return list(connection.execute(recent.order_by(rejections.c.at.desc())))
