"""Runs the Alembic revisions in one folder of migrations/. Each schema has its own version table."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from dispatcher.base.errors import Misconfigured
from dispatcher.store.database import Database

_ADVISORY_LOCK = 0x776562686F6F6B


def upgrade(database: Database, schema: str) -> None:
    """All or nothing, and safe to run from several processes at once."""
    config = _config(schema)
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        if _is_behind(connection, config):
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def require_current(database: Database, schema: str) -> None:
    with database.read() as connection:
        if _is_behind(connection, _config(schema)):
            raise Misconfigured("The database's tables are missing or out of date. Run `dispatcher migrate`.")


def _config(schema: str) -> Config:
    folder = str(files("dispatcher.migrations")).replace("%", "%%")
    config = Config(attributes={"version_table": f"webhook_{schema}_version"})
    config.set_main_option("script_location", folder)
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", f"{folder}/{schema}")
    return config


def _is_behind(connection: Connection, config: Config) -> bool:
    """A revision that we do not know is a newer release's, as during a rolling deploy."""
    options = {"version_table": config.attributes["version_table"]}
    current = MigrationContext.configure(connection, opts=options).get_current_revision()
    newest_first = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    return current is None or current in newest_first[1:]
