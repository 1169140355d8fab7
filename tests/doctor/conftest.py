from contextlib import closing

import pytest

from dispatcher.common.settings import Settings
from dispatcher.engine.services import Services
from dispatcher.operations.doctor import checks
from tests.support.servers import Redis
from tests.support.stack import SECRET_KEY


class Report(list):
    def of(self, check):
        return [each for each in self if each.check == check]

    def says(self, check, status, *phrases):
        """Asserts that one finding of the check has this status and all of these phrases."""
        texts = [
            f"{each.summary} {each.cause} {each.remedy}" for each in self.of(check) if each.status == status
        ]
        assert any(all(phrase in text for phrase in phrases) for text in texts), self.of(check)

    def passes(self, *names):
        for check in names:
            assert {each.status for each in self.of(check)} == {"ok"}, self.of(check)


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture
def examine(redis, tmp_path):
    """Runs the checks in this process. Without DATABASE_URL, there is no database."""

    def run(**settings):
        usual = {"DATABASE_URL": f"sqlite:///{tmp_path}/absent.db", "REDIS_URL": redis.url}
        given = usual | {"DISPATCHER_SECRET_KEY": SECRET_KEY} | settings
        with closing(
            Services(Settings.from_env({name: str(each) for name, each in given.items()}))
        ) as services:
            return Report(checks.run(services))

    return run
