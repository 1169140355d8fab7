import pytest

from tests.partitions.history import History
from tests.support.stack import Stack


@pytest.fixture
def history(postgres, tmp_path):
    """An installation on PostgreSQL with no worker yet."""
    with Stack(postgres.create_database(), tmp_path, workers=0) as stack:
        yield History(stack)
