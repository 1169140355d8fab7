"""What the log held before usage was counted."""

from collections import Counter, defaultdict
from contextlib import closing
from datetime import timedelta
from unittest import mock

import pytest
from alembic import command
from sqlalchemy import select

from dispatcher.common import ids
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.db.tables import attempts, deliveries, events
from tests.promises.old_data import restore
from tests.promises.test_old_data import ENCRYPTED, FIRST
from tests.support.stack import SECRET_KEY, Stack
from tests.usage.steps import COUNTS, sum_all, unsummed


def spread_over_days(connection):
    """A dump was made in one minute. Events move to earlier days, and attempts to later ones."""
    for number, (row_id, at) in enumerate(connection.execute(select(*events.c["id", "created_at"])).all()):
        moving = events.update().where(events.c.id == row_id)
        connection.execute(moving.values(created_at=at - timedelta(days=number % 3 * 20)))
    for number, row_id in enumerate(connection.scalars(select(attempts.c.id)).all()):
        start = ids.floor("att", ids.created_at(row_id) + timedelta(days=number % 4))
        connection.execute(attempts.update().filter_by(id=row_id).values(id=start + row_id[len(start) :]))


def counted_from_the_log(connection):
    """Row by row, with payloads decrypted."""
    sums = defaultdict(Counter)
    real = select(events).where(~events.c.test, events.c.customer_id != "_system")
    for event in connection.execute(real).all():

        def add(at, event=event, **counts):
            sums[str(at.date()), event.customer_id, event.type].update(counts)

        its = connection.execute(select(*deliveries.c["id", "size"]).filter_by(event_id=event.id)).all()
        size = max((each.size for each in its), default=0) if event.data is None else len(event.data)
        add(event.created_at, events=1, bytes=size)
        for delivery in its:
            add(ids.created_at(delivery.id), deliveries=1)
            made = select(*attempts.c["id", "error_code"]).filter_by(delivery_id=delivery.id)
            for attempt_id, code in connection.execute(made):
                if code != "transformation_cancelled":
                    add(ids.created_at(attempt_id), attempts=1, **{"failed" if code else "succeeded": 1})
    return {key: [counts[name] for name in COUNTS] for key, counts in sums.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", [FIRST, ENCRYPTED])
def test_the_upgrade_counts_what_the_log_holds(name, database_url, tmp_path):
    restore(name, database_url)
    upgrade = command.upgrade
    with closing(Database(database_url)) as database:
        with mock.patch.object(command, "upgrade", lambda config, _: upgrade(config, "0018")):
            migrate.upgrade(database, "sender", [SECRET_KEY])
        with database.write() as connection:
            spread_over_days(connection)
            stored = connection.exec_driver_sql("SELECT data FROM webhook_events").scalars().all()
    assert None in stored, "An erased payload is among them."
    assert any(each and each[0] == 0xFF for each in stored) == (name == ENCRYPTED)

    with Stack(database_url, tmp_path, workers=0) as stack:
        with stack.services.database.read() as connection:
            expected = counted_from_the_log(connection)
        assert len({day for day, *_ in expected}) >= 5
        assert unsummed(stack)
        for _ in ("before they are summed", "and after"):
            rows = stack.api.every("/v1/usage", group_by="customer,type", limit=3)
            found = {
                (row["period"], row["customer"], row["type"]): [row[each] for each in COUNTS] for row in rows
            }
            assert found == expected
            sum_all(stack)
