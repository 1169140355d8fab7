import logging
import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from dispatcher.destinations.kinds import KINDS
from tests.support import forking
from tests.support.processes import environment
from tests.support.servers import Postgres
from tests.support.sink import Sink
from tests.support.stack import Stack

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LONG_FILES = ("test_costs", "test_commands", "test_openapi", "test_faults", "test_gameday", "test_journeys")
LONG_FILES += (
    "test_kinds",
    "test_package",
    "test_django",
    "test_demo",
    "test_end_to_end",
    "test_accessibility",
    "test_command",
    "test_bad_day",
)


def pytest_configure(config):
    """Parallel test processes inherit the servers."""
    if forking.FOLDER not in os.environ and not config.option.collectonly:
        started = ExitStack()
        config.add_cleanup(started.close)
        started.enter_context(forking.servers(environment()))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Long files go first, so that a parallel run does not end on one of them."""
    yield
    items.sort(key=lambda item: item.path.stem not in LONG_FILES)


@pytest.fixture(autouse=True)
def _restored_logger():
    """A command that runs in this process sets the logger up, which would hide later lines from `caplog`."""
    logger = logging.getLogger("dispatcher")
    before = dict(vars(logger))
    yield
    for added in vars(logger).keys() - before:
        delattr(logger, added)
    vars(logger).update(before)
    logger.setLevel(logger.level)  # Clears its cache of enabled levels.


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


@pytest.fixture(scope="session")
def shared_stacks(postgres):
    """By backend. They outlive a change of backend, which would otherwise restart them for each file."""
    stacks = {}
    yield stacks
    for running in stacks.values():
        running.close()
    for running in stacks.values():
        assert not running.logged("worker_fault") + running.logged("delivery_fault")
        assert "request_fault" not in running.web.output


@pytest.fixture(scope="session")
def stack(shared_stacks, backend, new_database, tmp_path_factory):
    """A dispatcher with two workers, shared by the tests that keep to a customer of their own."""
    if backend not in shared_stacks:
        shared_stacks[backend] = Stack(
            new_database(),
            tmp_path_factory.mktemp("stack"),
            workers=2,
            DISPATCHER_TRANSFORMATIONS=1,
            DISPATCHER_DESTINATIONS=",".join(KINDS),
        )
    return shared_stacks[backend]


@pytest.fixture
def start_stack(new_database, tmp_path_factory):
    """Starts a dispatcher for one test, which may give it other settings or break it."""
    with ExitStack() as started:
        yield lambda **options: started.enter_context(
            Stack(new_database(), tmp_path_factory.mktemp("stack"), **options)
        )


@pytest.fixture
def api(stack):
    return stack.api


@pytest.fixture
def customer(stack):
    return stack.customer()


@pytest.fixture
def sink():
    with Sink() as server:
        yield server
