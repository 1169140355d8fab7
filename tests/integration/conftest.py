import pytest
from sqlalchemy import MetaData, create_engine

from dispatcher import outbox
from dispatcher.client import Client
from tests.integration.gateway import Gateway


@pytest.fixture
def client(api):
    with Client(api.url, api.key) as connected:
        yield connected


@pytest.fixture
def gateway(api):
    with Gateway(api.url) as server:
        yield server


@pytest.fixture
def product_database(database_url):
    """The product's own database, with the outbox table."""
    engine = create_engine(database_url.replace("postgres://", "postgresql+psycopg://"))
    outbox.table(MetaData()).create(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def forwarder_settings(stack, database_url):
    return {
        "DISPATCHER_OUTBOX_DATABASE_URL": database_url,
        "DISPATCHER_URL": stack.url,
        "DISPATCHER_CLIENT_KEY": stack.api_with("emit").key,
    }
