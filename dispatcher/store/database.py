"""Connections and transactions that behave the same on SQLite and PostgreSQL."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import msgspec
import tenacity
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url
from sqlalchemy.pool import ConnectionPoolEntry

from dispatcher.base.errors import Misconfigured, Unavailable, outage_reason
from dispatcher.base.logs import log

T = TypeVar("T")

_LOCK_WAIT_SECONDS = 10
_TRUSTED_FOR_SECONDS = 0.1
_DEADLOCK = "40P01"
_UNIQUE_OR_FOREIGN_KEY = (
    "23503",
    "23505",
    "SQLITE_CONSTRAINT_FOREIGNKEY",
    "SQLITE_CONSTRAINT_PRIMARYKEY",
    "SQLITE_CONSTRAINT_UNIQUE",
)
# A demoted primary; a transaction that the server ended because its process froze; and the server's
# internal error, which is what a write past a limit on file sizes raises.
_POSTGRES_OUTAGES = ("25006", "25P03", "XX000")


class Database:
    """`check_connections` spends a round trip to replace a dead connection rather than fail once.

    PostgreSQL ends a transaction that sends nothing for `max_idle_in_transaction` seconds.
    `prepared` names the connections whose statements all go by an index, and so can be planned once.
    """

    def __init__(
        self,
        url: str,
        *,
        check_connections: bool = True,
        max_idle_in_transaction: float | None = None,
        prepared: Literal["none", "writers", "all"] = "none",
        setting: str = "DATABASE_URL",
    ) -> None:
        self.url = _parse(url, setting)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self._readers = _sqlite_engine(self.url, busy_timeout=_LOCK_WAIT_SECONDS)
            # SQLite's own wait would block a whole gevent process, so writers wait in Python.
            self._writers = _sqlite_engine(self.url, busy_timeout=0)
        else:
            self._readers = _postgres_engine(
                self.url, check_connections, prepared == "all", isolation_level="AUTOCOMMIT"
            )
            self._writers = _postgres_engine(
                self.url, check_connections, prepared != "none", max_idle_in_transaction
            )

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """No transaction: each statement sees what is committed at that moment, and commits by itself."""
        with _outages(), self._readers.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, synced to disk when the block ends. On SQLite it is the only writer."""
        with _outages(), self._begin() as connection:
            yield connection
            connection.commit()

    def transact(self, work: Callable[[Connection], T]) -> T:
        """`write`, run again if it loses a race: `work` must look before it inserts."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_lost_race),
            stop=tenacity.stop_after_attempt(10),
            wait=tenacity.wait_random(0, 0.01),
            reraise=True,
        )

        def once() -> T:
            with self.write() as connection:
                return work(connection)

        return retrying(once)

    def in_chunks(self, work: Callable[[Connection], object]) -> None:
        """Repeats `work` while it returns something true, resting so that other writers get turns."""
        while True:
            started = time.monotonic()
            if not self.transact(work):
                return
            time.sleep(min(time.monotonic() - started, 0.1))

    def close(self) -> None:
        self._readers.dispose()
        self._writers.dispose()

    def _begin(self) -> Connection:
        return _lock_sqlite(self._writers) if self.is_sqlite else self._writers.connect()


def _parse(url: str, setting: str) -> URL:
    problem = Misconfigured("must look like postgres://user@host/name or sqlite:///path.db", field=setting)
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        raise problem from None
    backend = parsed.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if backend == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed.set(drivername="sqlite")
    raise problem


def _engine(url: URL, **options: Any) -> Engine:
    return create_engine(
        url,
        hide_parameters=True,
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
        pool_timeout=_LOCK_WAIT_SECONDS,
        pool_use_lifo=True,
        **options,
    )


def _sqlite_engine(url: URL, busy_timeout: float) -> Engine:
    # Without an isolation level the driver opens no transactions of its own.
    engine = _engine(url, max_overflow=-1, connect_args={"timeout": busy_timeout, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(
    url: URL,
    check_connections: bool,
    prepares: bool,
    max_idle_in_transaction: float | None = None,
    **options: Any,
) -> Engine:
    defaults = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    engine = _engine(
        url,
        pool_size=5,
        max_overflow=5,
        connect_args={**arguments, "prepare_threshold": 2 if prepares else None, "client_encoding": "utf8"},
        **options,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.execute("SET TIME ZONE 'UTC'; SET jit = off")
        # An acknowledgement promises a synced commit, whatever the server's default is.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        if prepares:  # Or a plan made while a table was small would go on scanning it as it grows.
            connection.execute(
                "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"
            )
            connection.execute("SET plan_cache_mode = force_generic_plan")
        if max_idle_in_transaction:
            connection.execute(
                f"SET idle_in_transaction_session_timeout = {max_idle_in_transaction * 1000:.0f}"
            )
        connection.commit()

    @event.listens_for(engine, "checkin")
    def note_use(_connection: Any, record: ConnectionPoolEntry) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def check(connection: Any, record: ConnectionPoolEntry, _proxy: object) -> None:
        # No server restarts faster than this, so a busy connection is spared the round trip.
        if (
            check_connections
            and time.monotonic() - record.info.get("used_at", math.inf) > _TRUSTED_FOR_SECONDS
        ):
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise exc.InvalidatePoolError from error

    return engine


def _error_code(error: BaseException | None) -> str:
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")


def _lost_race(error: BaseException) -> bool:
    return _error_code(error) in _UNIQUE_OR_FOREIGN_KEY or _error_code(error.__cause__) == _DEADLOCK


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: _error_code(error).startswith("SQLITE_BUSY")),
    stop=tenacity.stop_after_delay(_LOCK_WAIT_SECONDS),
    wait=tenacity.wait_random(0.0005, 0.002),
    reraise=True,
)
def _lock_sqlite(engine: Engine) -> Connection:
    connection = engine.connect()
    try:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    except BaseException:
        connection.close()
        raise
    return connection


def _is_outage(error: exc.SQLAlchemyError) -> bool:
    if _error_code(error) == "SQLITE_ERROR":  # SQLite files a mistake in a statement as operational.
        return False
    return (
        isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
        or _error_code(error) in _POSTGRES_OUTAGES
        or getattr(error, "connection_invalidated", False)
    )


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except exc.SQLAlchemyError as error:
        if not _is_outage(error):
            raise
        log.warning("database_unavailable", reason=outage_reason(error))
        raise Unavailable("The database is unavailable. Try again shortly.") from error
