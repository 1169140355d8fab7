"""Working through a pooler in transaction mode, which lends a different server connection each time.

Nothing may outlast a transaction there: the next may run elsewhere, and another program gets this one's
connection. So no statement is prepared, and each transaction begins by applying our settings.
Without them a commit might not be synced, a lock might be waited for without end, or the schema be wrong.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus

_CAN_COMMIT = (TransactionStatus.INTRANS, TransactionStatus.INERROR)


def is_in_front(connection: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process id that it greets a client with, since none is that client's own."""
    row = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
    return row != (connection.info.backend_pid,)


class PooledConnection:
    """Takes over a connection's cursors. `settings` are calls of `set_config` for one transaction."""

    def __init__(self, connection: psycopg.Connection[Any], settings: Sequence[str]) -> None:
        self._connection = connection
        self._opening = ", ".join(["SELECT current_setting('transaction_read_only')", *settings])
        self.has_met_standby = False
        connection.prepare_threshold = None
        connection.cursor_factory = partial(_Cursor, self)  # type: ignore[assignment]

    @contextmanager
    def in_transaction(self) -> Iterator[None]:
        """Begins one unless one is open. In autocommit it lasts for this statement alone."""
        connection = self._connection
        is_idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
        try:
            if is_idle:
                self.begin()
            yield
        finally:
            # After a lost connection or an interrupted statement, a commit would raise and hide the cause.
            if is_idle and connection.autocommit and connection.pgconn.transaction_status in _CAN_COMMIT:
                connection.commit()  # After an error, PostgreSQL takes it as a rollback.

    def begin(self, beginning: str = "BEGIN") -> None:
        # In autocommit, this BEGIN takes in the statement before it. Otherwise psycopg sends its own.
        statement = f"{self._opening}; {beginning}" if self._connection.autocommit else self._opening
        opened = psycopg.Cursor(self._connection).execute(statement.encode()).pgresult
        self.has_met_standby = bool(opened and opened.get_value(0, 0) == b"on")

    def evict_standby(self) -> None:
        """A pooler keeps its connections to a demoted server, but drops one that is left in a transaction.

        It lends the one that came back last, so this most likely gets the same again.
        """
        with suppress(psycopg.Error):
            self.begin()
            if not self.has_met_standby:
                self._connection.rollback()
        self._connection.close()


class _Cursor(psycopg.Cursor[Any]):
    def __init__(self, pooled: PooledConnection, connection: psycopg.Connection[Any], **options: Any) -> None:
        super().__init__(connection, **options)
        self._pooled = pooled

    def execute(self, query: Any, *arguments: Any, **options: Any) -> Self:
        if self.connection.autocommit and isinstance(query, str) and query.startswith("BEGIN"):
            self._pooled.begin(query)
            return self
        with self._pooled.in_transaction():
            return super().execute(query, *arguments, **options)

    def executemany(self, *arguments: Any, **options: Any) -> None:
        with self._pooled.in_transaction():
            super().executemany(*arguments, **options)
