"""Opens connections, each set up for our use of its database. `pool` keeps them.

They are all in autocommit, and a write sends its own BEGIN, so any connection can serve any work.
"""

import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from sqlalchemy import URL, Connection, Engine, NullPool, PoolProxiedConnection, create_engine, event
from sqlalchemy.pool import ConnectionPoolEntry

from dispatcher.common import pacing, private_files
from dispatcher.db import shares

LOCK_WAIT_SECONDS = 10
_SQLITE_STEPS_A_CHECK = 20_000
_PREPARE_AFTER_USES = 2
# Or a plan made while a table was small would go on scanning it as it grows.
_BY_INDEX = {
    **dict.fromkeys(["enable_seqscan", "enable_hashjoin", "enable_mergejoin"], "off"),
    "plan_cache_mode": "force_generic_plan",
}
BEGIN_BY_INDEX = "; ".join(["BEGIN", *(f"SET LOCAL {name} = {value}" for name, value in _BY_INDEX.items())])


def _engine(url: URL, **options: Any) -> Engine:
    return create_engine(
        url,
        hide_parameters=True,
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
        poolclass=NullPool,
        pool_reset_on_return=None,
        **options,
    )


def for_sqlite(url: URL, statement_timeout: float | None) -> Engine:
    # Without an isolation level the driver opens no transactions of its own.
    engine = _engine(url, connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None})

    @event.listens_for(engine, "do_connect")
    def keep_private(
        _dialect: object, _record: object, arguments: list[str], options: dict[str, Any]
    ) -> None:
        name = unquote(urlsplit(arguments[0]).path) if options.get("uri") else arguments[0]
        private_files.prepare_sqlite(Path(name).resolve())

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")
        # From here on only writers wait, and in Python: SQLite's own wait would block a whole gevent process.
        connection.execute("PRAGMA busy_timeout=0")

    if statement_timeout:
        _limit_sqlite_statements(engine, statement_timeout)
    return engine


def _limit_sqlite_statements(engine: Engine, seconds: float) -> None:
    """SQLite runs inside our process, so a borrower's long statement must also step aside for other work."""

    @event.listens_for(engine, "connect")
    def install(connection: sqlite3.Connection, record: ConnectionPoolEntry) -> None:
        def must_stop() -> bool:
            if shares.current.get():
                pacing.yield_in_order()
            return bool(time.monotonic() > info["ends_at"])

        info = record.info
        info["ends_at"] = time.monotonic() + seconds
        connection.set_progress_handler(must_stop, _SQLITE_STEPS_A_CHECK)

    @event.listens_for(engine, "before_cursor_execute")
    def start_clock(connection: Connection, *_: object) -> None:
        connection.info["ends_at"] = time.monotonic() + seconds


def for_postgres(url: URL, prepares: bool, **timeouts: float | None) -> Engine:
    """`timeouts` are in seconds, by the names of PostgreSQL's settings."""
    from dispatcher.common import postgres

    # An acknowledgement promises a synced commit, whatever the server's default is.
    settings: dict[str, Any] = {"TimeZone": "UTC", "jit": "off", "synchronous_commit": postgres.SYNCED}
    settings |= _BY_INDEX if prepares else {}
    settings |= {name: f"{seconds * 1000:.0f}" for name, seconds in timeouts.items() if seconds}
    arguments = {"prepare_threshold": _PREPARE_AFTER_USES if prepares else None, "client_encoding": "utf8"}
    create = partial(_engine, isolation_level="AUTOCOMMIT", connect_args=arguments)
    engine = postgres.engine(create, url, settings)
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("select"):
        from dispatcher.db import gevent_wait

        event.listen(engine, "connect", gevent_wait.install)
    return engine


@contextmanager
def preparing(connection: Connection) -> Iterator[None]:
    """Prepares the statements of this block alone, unless a pooler is in front."""
    driver: Any = connection.connection.driver_connection
    driver.prepare_threshold = None if connection.info["pooled"] else _PREPARE_AFTER_USES
    try:
        yield
    finally:
        driver.prepare_threshold = None


def is_on_standby(engine: Engine, connection: PoolProxiedConnection) -> bool:
    if engine.name == "sqlite":
        return False
    from dispatcher.common import postgres

    driver: Any = connection.driver_connection
    return postgres.is_on_standby(driver, connection.info)


def cancel(engine: Engine, connection: PoolProxiedConnection) -> None:
    """Ends the statement that another thread is running on it, if any."""
    driver: Any = connection.driver_connection
    if engine.name == "sqlite":
        driver.interrupt()
    else:
        driver.cancel_safe(timeout=2)
