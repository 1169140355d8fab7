"""The receiver as a guest in someone else's process and database."""

import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import CheckConstraint, inspect

from dispatcher.common.settings import Settings
from dispatcher.receiver import tables
from dispatcher.receiver.storage import InboxDatabase
from tests.support.processes import environment

IMPORT = """
import logging, sys, threading
from dispatcher.receiver import Receiver, Source
Receiver([Source("a", "github", "secret")]).blueprint()
loaded = {"gevent", "rq", "redis", "httptools", "alembic"} & set(sys.modules)
print(loaded, threading.active_count(), logging.getLogger("dispatcher").handlers + logging.root.handlers)
"""


@pytest.mark.slow
def test_importing_and_mounting_it_has_no_side_effects(tmp_path):
    command = [sys.executable, "-c", IMPORT]
    result = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("set() 1 []\n", "")
    assert list(tmp_path.iterdir()) == []


def test_the_migration_builds_the_declared_schema(database_url):
    with closing(InboxDatabase(database_url, Settings())) as database, database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "webhook_receiver_version"})
        assert compare_metadata(context, tables.metadata) == []
        built = inspect(connection)
        assert all(name.startswith("webhook_") for name in built.get_table_names())
        checks = {each["name"] for each in built.get_check_constraints(tables.events.name)}
    assert checks == {each.name for each in tables.events.constraints if isinstance(each, CheckConstraint)}
