"""A customer's list of recoveries, among those of others."""

from contextlib import closing

from dispatcher.common import ids
from dispatcher.common.settings import Settings
from dispatcher.contract.inputs import LogQuery
from dispatcher.db import tables, windows
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.deliveries import recoveries
from tests.support.stack import SECRET_KEY


def test_a_cursor_never_holds_the_id_of_another_customers_recovery(migrated_database, monkeypatch):
    monkeypatch.setattr(windows, "SIZES", (2,))
    settings = Settings(
        database_url=migrated_database(), redis_url="unix:///unused", secret_keys=(SECRET_KEY,)
    )
    others = {"customer_id": "other", "count": 0, "done": 0, "actor": "a"}
    with closing(Services(settings)) as services:
        with services.database.write() as connection:
            connection.execute(
                tables.recoveries.insert(), [others | {"id": ids.new("rec")} for _ in range(10)]
            )
        page = recoveries.list_recoveries(services, Actor("key:a", "customer", "own"), LogQuery(limit=1))
    assert (page.data, page.next_cursor) == ([], None)
