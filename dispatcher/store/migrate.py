"""Brings a schema's tables up to date, and refuses tables that this release must not touch.

Each schema has a folder of Alembic revisions in migrations/, numbered in order, and a version table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files

from sqlalchemy import Column, Connection, MetaData, Table, exc, func, inspect, select

from dispatcher.base.errors import Misconfigured, Unavailable, outage_reason
from dispatcher.store.columns import Key
from dispatcher.store.database import Database

_ADVISORY_LOCK = 0x776562686F6F6B
_FOLDER = files("dispatcher.migrations")


class Superseded(Misconfigured):
    """The tables are those of a newer release."""


def compatibility_table(schema: str, metadata: MetaData) -> Table:
    """A migration that older releases can live with adds a row: the oldest revision that may still run."""
    return Table(
        f"webhook_{schema}_compatibility",
        metadata,
        Column("revision", Key, primary_key=True),
        Column("oldest", Key, nullable=False),
    )


def upgrade(database: Database, schema: str) -> None:
    """All or nothing, and safe to run from several processes at once."""
    with _explaining("cannot be migrated"), database.write() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        if _is_behind(connection, schema):
            _run_alembic(connection, schema)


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
    """Raises if the tables are ahead, and the migration that made them so does not allow for us."""
    ours = _latest(schema)
    if not inspect(connection).has_table(_version_table(schema)):
        return True
    stored = connection.exec_driver_sql(f"SELECT version_num FROM {_version_table(schema)}").scalar() or ""
    if stored <= ours:
        return bool(stored < ours)
    allowed = compatibility_table(schema, MetaData()).c
    if not connection.scalar(
        select(allowed.revision).where(allowed.revision == stored, allowed.oldest <= ours)
    ):
        raise Superseded(
            f"A newer release has migrated the database to revision {stored}, and this one, at {ours},"
            " cannot run on it. Install the newer release."
        )
    return False


@cache
def _latest(schema: str) -> str:
    return max(each.name.partition("_")[0] for each in (_FOLDER / schema).iterdir() if each.name[0].isdigit())


def _version_table(schema: str) -> str:
    return f"webhook_{schema}_version"


def _run_alembic(connection: Connection, schema: str) -> None:
    # Slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    folder = str(_FOLDER).replace("%", "%%")
    config = Config(attributes={"version_table": _version_table(schema), "connection": connection})
    config.set_main_option("script_location", folder)
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", f"{folder}/{schema}")
    command.upgrade(config, "head")
