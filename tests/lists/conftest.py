from contextlib import ExitStack, closing
from unittest import mock

import pytest

from dispatcher.common.settings import Settings
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints import endpoints
from tests.support.servers import Redis
from tests.support.stack import installation


@pytest.fixture(scope="module")
def open_services(migrated_database, tmp_path_factory):
    """On a new database unless one is named, with no process beside it."""
    # The skewed log's endpoints have no secrets to show.
    with ExitStack() as opened, mock.patch.object(endpoints, "view", lambda _services, _actor, row: row):
        redis = opened.enter_context(Redis(tmp_path_factory.mktemp("redis")))

        def open_one(url=None):
            given = {
                name: str(value) for name, value in installation(url or migrated_database(), redis).items()
            }
            return opened.enter_context(closing(Services(Settings.from_env(given))))

        yield open_one
