"""Pools of connections, each set up for our use of its database."""

import math
import sqlite3
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from sqlalchemy import URL, Engine, create_engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from dispatcher.common import private_files

LOCK_WAIT_SECONDS = 10
# No server restarts faster than this.
_IDLE_AFTER_SECONDS = 0.1
# Or a plan made while a table was small would go on scanning it as it grows.
_BY_INDEX = {
    **dict.fromkeys(["enable_seqscan", "enable_hashjoin", "enable_mergejoin"], "off"),
    "plan_cache_mode": "force_generic_plan",
}


def _engine(url: URL, **options: Any) -> Engine:
    return create_engine(
        url,
        hide_parameters=True,
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
        pool_timeout=LOCK_WAIT_SECONDS,
        pool_use_lifo=True,
        **options,
    )


def for_sqlite(url: URL, busy_timeout: float) -> Engine:
    # Without an isolation level the driver opens no transactions of its own.
    engine = _engine(url, max_overflow=-1, connect_args={"timeout": busy_timeout, "isolation_level": None})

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

    return engine


def for_postgres(
    url: URL,
    check_connections: bool,
    prepares: bool,
    lock_wait: float | None,
    max_idle_in_transaction: float | None,
    **options: Any,
) -> Engine:
    from dispatcher.common import postgres

    # An acknowledgement promises a synced commit, whatever the server's default is.
    settings: dict[str, Any] = {"TimeZone": "UTC", "jit": "off", "synchronous_commit": postgres.SYNCED}
    if prepares:
        settings |= _BY_INDEX
    if lock_wait:
        settings["lock_timeout"] = f"{lock_wait * 1000:.0f}"
    if max_idle_in_transaction:
        settings["idle_in_transaction_session_timeout"] = f"{max_idle_in_transaction * 1000:.0f}"
    create = partial(
        _engine,
        pool_size=5,
        max_overflow=5,
        connect_args={"prepare_threshold": 2 if prepares else None, "client_encoding": "utf8"},
        **options,
    )
    engine = postgres.engine(create, url, settings)
    if check_connections:
        _ping_idle_connections(engine)
    return engine


def _ping_idle_connections(engine: Engine) -> None:
    """`pool_pre_ping` would check busy ones too, which slows the benchmark row `emit`."""

    @event.listens_for(engine, "checkin")
    def note_use(_connection: Any, record: ConnectionPoolEntry) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping(connection: Any, record: ConnectionPoolEntry, _proxy: object) -> None:
        if time.monotonic() - record.info.get("used_at", math.inf) > _IDLE_AFTER_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise exc.InvalidatePoolError from error
