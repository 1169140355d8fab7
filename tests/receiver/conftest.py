import shutil
import sys

import pytest
from click.testing import CliRunner

from dispatcher.cli import main
from dispatcher.receiver import tables
from tests.receiver.harness import Harness, Served, Stored


@pytest.fixture(scope="session")
def reused(new_database):
    stored = Stored(new_database())
    yield stored
    stored.database.close()


@pytest.fixture
def empty_url(reused):
    """Emptying one database is much quicker than making one for each test."""
    with reused.database.write() as connection:
        for name in ("effects", *tables.metadata.tables):
            connection.exec_driver_sql(f"DELETE FROM {name}")
    return reused.database_url


@pytest.fixture
def harness(empty_url, monkeypatch):
    """A receiver of every scheme in a Flask app, on an empty database, with short retries."""
    with Harness(empty_url, monkeypatch) as made:
        yield made


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("inbox") / "inbox.db"
    Stored(f"sqlite:///{path}").database.close()
    return path


@pytest.fixture
def lite(migrated_file, tmp_path, monkeypatch):
    """The same on SQLite alone, for what never depends on the database."""
    shutil.copy(migrated_file, tmp_path)
    with Harness(f"sqlite:///{tmp_path}/inbox.db", monkeypatch) as made:
        yield made


@pytest.fixture
def serve(tmp_path):
    """Starts `dispatcher receive` with the source `ours`."""
    started = []

    def start(*arguments, **settings):
        started.append(Served(tmp_path / f"receiver-{len(started)}", arguments, settings))
        started[-1].wait_until_ready()
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Runs `dispatcher` in this process, and undoes what it does to the import path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    defaults = {"DATABASE_URL": None, "DISPATCHER_DATA_DIR": str(tmp_path / "unused")}
    return lambda *arguments, **env: CliRunner().invoke(
        main, arguments, env=defaults | env, catch_exceptions=False
    )
