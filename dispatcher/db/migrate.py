"""Brings a schema's tables up to date, and refuses tables that this release must not touch.

Each schema has a folder of Alembic revisions in migrations/, numbered in order, and a version table.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files

from sqlalchemy import Connection, MetaData, exc, inspect, select

from dispatcher.common.errors import Misconfigured, Unavailable, outage_reason
from dispatcher.db import live_migration
from dispatcher.db.compatibility import compatibility_table
from dispatcher.db.database import Database

_TRY_LOCK = f"SELECT pg_try_advisory_xact_lock({0x776562686F6F6B})"
_VERSION_TABLES = {"sender": "webhook_dispatcher_version", "receiver": "webhook_receiver_version"}
_FOLDER = files("dispatcher.migrations")


class Superseded(Misconfigured):
    """The tables are those of a newer release."""


def upgrade(database: Database, schema: str) -> None:
    """Safe to run from several processes at once. All or nothing, but for the log's new indexes."""
    is_live = _is_live(database, schema)
    with _explaining("cannot be migrated"):
        _migrate(database, schema, is_live)
        if is_live:
            with _alone(database) as connection:
                if _stored(connection, schema) == _latest(schema):
                    live_migration.finish_indexes(database)


def _is_live(database: Database, schema: str) -> bool:
    return schema == "sender" and not database.is_sqlite


@live_migration.between_others
def _migrate(database: Database, schema: str, is_live: bool) -> None:
    with _alone(database) as connection:
        if _is_behind(connection, schema):
            _run_alembic(connection, schema, is_in_use=is_live and bool(_stored(connection, schema)))


@contextmanager
def _alone(database: Database) -> Iterator[Connection]:
    with database.write() as connection:
        if not database.is_sqlite:
            for name in ("lock_timeout", "idle_in_transaction_session_timeout"):
                connection.exec_driver_sql(f"SET LOCAL {name} = 0")
            # A statement that waited would hold a snapshot, for which the other's index would wait in turn.
            while not connection.exec_driver_sql(_TRY_LOCK).scalar():
                time.sleep(0.1)
        yield connection


def require_current(database: Database, schema: str) -> None:
    with _explaining("cannot be used"), database.read() as connection:
        if _is_behind(connection, schema) or (
            _is_live(database, schema) and live_migration.lacks_unique_index(connection)
        ):
            raise Misconfigured("The database's tables are missing or out of date. Run `dispatcher migrate`.")


def require_ready(database: Database, schema: str) -> None:
    """For a readiness probe, which takes any reason not to accept work as a passing one."""
    database.require_primary()
    try:
        require_current(database, schema)
    except Misconfigured as problem:
        raise Unavailable(str(problem)) from None


@contextmanager
def _explaining(failure: str) -> Iterator[None]:
    """As for a role that lacks a privilege, or an option that libpq does not know."""
    try:
        yield
    except exc.DBAPIError as error:
        raise Misconfigured(f"{failure}: {outage_reason(error)}", field="DATABASE_URL") from None


def _is_behind(connection: Connection, schema: str) -> bool:
    """Raises if the tables are ahead, and the migration that made them so does not allow for us."""
    ours, stored = _latest(schema), _stored(connection, schema)
    if stored <= ours:
        return stored < ours
    allowed = compatibility_table(schema.replace("sender", "dispatcher"), MetaData()).c
    if not connection.scalar(
        select(allowed.revision).where(allowed.revision == stored, allowed.oldest <= ours)
    ):
        raise Superseded(
            f"A newer release has migrated the database to revision {stored}, and this one, at {ours},"
            " cannot run on it. Install the newer release."
        )
    return False


def _stored(connection: Connection, schema: str) -> str:
    if not inspect(connection).has_table(_VERSION_TABLES[schema]):
        return ""
    return connection.exec_driver_sql(f"SELECT version_num FROM {_VERSION_TABLES[schema]}").scalar() or ""


@cache
def _latest(schema: str) -> str:
    return max(each.name.partition("_")[0] for each in (_FOLDER / schema).iterdir() if each.name[0].isdigit())


def _run_alembic(connection: Connection, schema: str, is_in_use: bool) -> None:
    # Slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    folder = str(_FOLDER).replace("%", "%%")
    config = Config(attributes={"version_table": _VERSION_TABLES[schema], "connection": connection})
    config.attributes["prepare"] = live_migration.prepare if is_in_use else None
    config.set_main_option("script_location", folder)
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", f"{folder}/{schema}")
    command.upgrade(config, "head")
