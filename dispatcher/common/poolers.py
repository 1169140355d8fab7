"""Working through a pooler in transaction mode, which lends a different server connection each time.

Nothing may outlast a transaction there: the next may run elsewhere, and another program gets this one's
connection. So no statement is prepared, and each transaction begins by applying our settings.
Without them a commit might not be synced, a lock might be waited for without end, or the schema be wrong.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.types.json import Json, Jsonb

# What holds payloads and secrets. The server's log quotes a failed statement, but not its parameters.
_NEVER_INLINED = (bytes, bytearray, memoryview, psycopg.Binary, Json, Jsonb)
_OUTSIDE_TRANSACTIONS = re.compile(r"\s*(CREATE|CREATE UNIQUE|DROP) INDEX CONCURRENTLY ")


def is_in_front(connection: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process id that it greets a client with, since none is that client's own."""
    row = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
    return row != (connection.info.backend_pid,)


def _is_read_only(opened: psycopg.Cursor[Any]) -> bool:
    return bool(opened.pgresult and opened.pgresult.get_value(0, 0) == b"on")


class PooledConnection:
    """Takes over a connection's cursors. `settings` are calls of `set_config` for one transaction."""

    def __init__(self, connection: psycopg.Connection[Any], settings: Sequence[str]) -> None:
        self._connection = connection
        self.opening = ", ".join(["SELECT current_setting('transaction_read_only')", *settings])
        self.has_met_standby = False
        connection.prepare_threshold = None
        connection.cursor_factory = partial(_Cursor, self)  # type: ignore[assignment]

    def begin(self) -> None:
        # In autocommit, this BEGIN takes in the statement before it. Otherwise psycopg sends its own.
        statement = f"{self.opening}; BEGIN" if self._connection.autocommit else self.opening
        self.has_met_standby = _is_read_only(psycopg.Cursor(self._connection).execute(statement.encode()))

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

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if not self._is_idle() or _OUTSIDE_TRANSACTIONS.match(str(query)):
            return super().execute(query, params, **options)
        values = params.values() if isinstance(params, Mapping) else params or ()
        if self.connection.autocommit and not any(isinstance(each, _NEVER_INLINED) for each in values):
            return self._execute_in_one_message(query, params)
        self._in_new_transaction(partial(super().execute, query, params, **options))
        return self

    def executemany(self, *arguments: Any, **options: Any) -> None:
        execute = partial(super().executemany, *arguments, **options)
        if self._is_idle():
            self._in_new_transaction(execute)
        else:
            execute()

    def _is_idle(self) -> bool:
        return self.connection.pgconn.transaction_status == TransactionStatus.IDLE

    def _execute_in_one_message(self, query: Any, params: Any) -> Self:
        """Its statements are one transaction. It has no place for parameters, so psycopg quotes them.

        A pipeline would take several writes, and a process that froze between them would keep its locks.
        """
        statement = psycopg.ClientCursor(self.connection).mogrify(query, params)
        self._pooled.has_met_standby = False
        try:
            super().execute(f"{self._pooled.opening}; {statement}".encode())
        except errors.ReadOnlySqlTransaction:
            self._pooled.has_met_standby = True
            raise
        self._pooled.has_met_standby = _is_read_only(self)
        self.nextset()
        return self

    def _in_new_transaction(self, execute: "partial[Any]") -> None:
        try:
            self._pooled.begin()
            execute()
        finally:
            if self.connection.autocommit and not self.connection.closed:
                self.connection.commit()  # After an error, PostgreSQL takes it as a rollback.
