"""Brings a schema's tables up to date, and refuses tables that are not this release's own.

Each schema has a folder of Alembic revisions in migrations/, numbered in order, and a version table.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files

from sqlalchemy import Connection, exc, inspect

from dispatcher.common.errors import Misconfigured, Unavailable, outage_reason
from dispatcher.db.database import Database

_LOCK = f"SELECT pg_advisory_xact_lock({0x776562686F6F6B})"
_VERSION_TABLES = {"sender": "webhook_dispatcher_version", "receiver": "webhook_receiver_version"}
_FOLDER = files("dispatcher.migrations")


class Superseded(Misconfigured):
    """The tables are those of a newer release."""


def upgrade(database: Database, schema: str, secret_keys: Sequence[str] = ()) -> None:
    """All or nothing, and safe to run from several processes at once. Only old data needs the keys."""
    with _explaining("cannot be migrated"), database.write() as connection:
        if not database.is_sqlite:
            for name in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"):
                connection.exec_driver_sql(f"SET LOCAL {name} = 0")
            connection.exec_driver_sql(_LOCK)
        if _is_behind(connection, schema):
            _run_alembic(connection, schema, secret_keys)


def require_current(database: Database, schema: str) -> None:
    with _explaining("cannot be used"), database.read() as connection:
        if _is_behind(connection, schema):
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
    """Raises if the tables are ahead."""
    ours, stored = _latest(schema), _stored(connection, schema)
    if stored > ours:
        raise Superseded(
            f"A newer release has migrated the database to revision {stored}, and this one, at {ours},"
            " cannot run on it. Install the newer release."
        )
    return stored < ours


def _stored(connection: Connection, schema: str) -> str:
    if not inspect(connection).has_table(_VERSION_TABLES[schema]):
        return ""
    return connection.exec_driver_sql(f"SELECT version_num FROM {_VERSION_TABLES[schema]}").scalar() or ""


@cache
def _latest(schema: str) -> str:
    return max(each.name.partition("_")[0] for each in (_FOLDER / schema).iterdir() if each.name[0].isdigit())


def _run_alembic(connection: Connection, schema: str, secret_keys: Sequence[str]) -> None:
    # Slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    folder = str(_FOLDER).replace("%", "%%")
    config = Config(attributes={"version_table": _VERSION_TABLES[schema], "connection": connection})
    config.attributes["secret_keys"] = secret_keys
    config.set_main_option("script_location", folder)
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", f"{folder}/{schema}")
    command.upgrade(config, "head")
