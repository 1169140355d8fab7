import pytest
from hypothesis import settings

from tests.support.servers import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def new_database(backend, request, tmp_path_factory):
    """Makes an empty database of the kind under test, and returns its URL."""
    if backend == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/test.db"
    return request.getfixturevalue("postgres").create_database


@pytest.fixture
def database_url(new_database):
    return new_database()
