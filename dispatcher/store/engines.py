"""Pools of connections, each set up for our use of its database."""

import math
import sqlite3
import time
from typing import Any

import msgspec
from sqlalchemy import URL, Engine, create_engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

LOCK_WAIT_SECONDS = 10
_TRUSTED_FOR_SECONDS = 0.1
# PostgreSQL 14 and newer report these whenever they change, so reading them costs no round trip.
_READ_ONLY_SIGNS = (b"in_hot_standby", b"default_transaction_read_only")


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
    max_idle_in_transaction: float | None = None,
    **options: Any,
) -> Engine:
    engine = _engine(
        url,
        pool_size=5,
        max_overflow=5,
        connect_args={"prepare_threshold": 2 if prepares else None, "client_encoding": "utf8"},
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
        if lock_wait:
            connection.execute(f"SET lock_timeout = {lock_wait * 1000:.0f}")
        if max_idle_in_transaction:
            connection.execute(
                f"SET idle_in_transaction_session_timeout = {max_idle_in_transaction * 1000:.0f}"
            )
        connection.commit()

    @event.listens_for(engine, "checkin")
    def note_use(connection: Any, record: ConnectionPoolEntry) -> None:
        record.info["used_at"] = time.monotonic()
        # In a failover the address moves on to the new primary, and a kept connection would not.
        if connection and not connection.closed and _is_read_only(connection):
            record.invalidate()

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


def _is_read_only(connection: Any) -> bool:
    return b"on" in map(connection.pgconn.parameter_status, _READ_ONLY_SIGNS)
