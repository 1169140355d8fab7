import pytest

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
