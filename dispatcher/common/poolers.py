"""Working through a pooler in transaction mode, which lends a different server connection each time.

Nothing may outlast a transaction there: the next may run elsewhere, and another program gets this one's
connection. So no statement is prepared, and settings travel in the message that begins each transaction.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import psycopg
from psycopg import errors, generators
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.types.json import Json, Jsonb

# What holds payloads and secrets. The server's log quotes a failed statement, but not its parameters.
_NEVER_SPELT_OUT = (bytes, bytearray, memoryview, psycopg.Binary, Json, Jsonb)
_OUTSIDE_TRANSACTIONS = re.compile(r"\s*(CREATE|CREATE UNIQUE|DROP) INDEX CONCURRENTLY ")


def is_in_front(connection: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process id that it greets a client with, since none is that client's own."""
    answer = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
    return answer != (connection.info.backend_pid,)


class PooledConnection:
    """Takes over a connection's cursors. `settings` are calls of `set_config` for one transaction."""

    def __init__(self, connection: psycopg.Connection[Any], settings: Sequence[str]) -> None:
        self._connection = connection
        self.opening = ", ".join(["SELECT current_setting('transaction_read_only')", *settings])
        self.has_met_standby = False
        connection.prepare_threshold = None
        connection.cursor_factory = partial(_Cursor, self)  # type: ignore[assignment]

    def begin(self) -> None:
        """In place of psycopg's own BEGIN, so the settings cost no round trip."""
        connection = self._connection
        with connection.lock:
            connection.pgconn.send_query(f"BEGIN; {self.opening}".encode())
            last = connection.wait(generators.execute(connection.pgconn))[-1]
        if last.status != ExecStatus.TUPLES_OK:
            raise errors.error_from_result(last)
        self.has_met_standby = last.get_value(0, 0) == b"on"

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
    def __init__(
        self, borrower: PooledConnection, connection: psycopg.Connection[Any], **options: Any
    ) -> None:
        super().__init__(connection, **options)
        self._borrower = borrower

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if not self._is_idle() or _OUTSIDE_TRANSACTIONS.match(str(query)):
            return super().execute(query, params, **options)
        values = params.values() if isinstance(params, Mapping) else params or ()
        if self.connection.autocommit and not any(isinstance(each, _NEVER_SPELT_OUT) for each in values):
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
        self._borrower.has_met_standby = False
        try:
            super().execute(f"{self._borrower.opening}; {statement}".encode())
        except errors.ReadOnlySqlTransaction:
            self._borrower.has_met_standby = True
            raise
        self._borrower.has_met_standby = bool(self.pgresult and self.pgresult.get_value(0, 0) == b"on")
        self.nextset()
        return self

    def _in_new_transaction(self, execute: "partial[Any]") -> None:
        try:
            self._borrower.begin()
            execute()
        finally:
            if self.connection.autocommit and not self.connection.closed:
                self.connection.commit()  # After an error, PostgreSQL takes it as a rollback.
