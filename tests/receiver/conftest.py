import logging
import sys

import pytest
from click.testing import CliRunner

from dispatcher.cli import main
from tests.receiver.harness import Harness, Served


@pytest.fixture
def harness(database_url, monkeypatch):
    """A receiver of every scheme in a Flask app, on a fresh database, with short retries."""
    with Harness(database_url, monkeypatch) as made:
        yield made


@pytest.fixture
def lite(tmp_path, monkeypatch):
    """The same on SQLite alone, for what never depends on the database."""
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
    """Runs `dispatcher` in this process, and undoes what it does to the logger and the import path."""
    logger = logging.getLogger("dispatcher")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(sys, "path", list(sys.path))
    defaults = {"DATABASE_URL": None, "DISPATCHER_DATA_DIR": str(tmp_path / "unused")}
    return lambda *arguments, **env: CliRunner().invoke(
        main, arguments, env=defaults | env, catch_exceptions=False
    )
