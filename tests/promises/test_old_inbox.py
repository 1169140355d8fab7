"""Rows that the receiver no longer writes are migrated."""

from contextlib import closing
from unittest import mock

from alembic import command

from dispatcher.common import clock, ids
from dispatcher.contract import wire
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.receiver.tables import events, resources


def envelope(event_id, event_type="invoice.paid", data=b'{"total": 1.10}'):
    return wire.envelope(event_id, event_type, "2026-01-31T09:30:00.000Z", "acme", data)


def stored(event_id, body, status, **more):
    row = {"id": ids.new("in"), "source": "ours", "tenant": "", "correlation_id": "req_1", "headers": {}}
    row |= {"event_id": event_id, "type": wire.BATCH_TYPE, "body": body, "status": status}
    return row | {"attempts": 1, "crashes": 0} | more


def whole_batch(event_ids, status, **more):
    batch_id, data = wire.batch_id(event_ids), wire.batch_data(map(envelope, event_ids))
    return stored(batch_id, envelope(batch_id, wire.BATCH_TYPE, data), status, **more)


def test_whole_batches_are_split_and_old_errors_and_versions_are_completed(database_url):
    rows = [
        whole_batch(["dead", "c"], "dead", last_error="KeyError"),
        whole_batch(["a", "b"], "ignored"),
        whole_batch(["b", "c"], "pending", next_attempt_at=clock.now()),
        whole_batch(["handled"], "processed"),
        whole_batch(["unwanted"], "ignored", discarded=True),
        stored("own", envelope("own", wire.BATCH_TYPE), "ignored"),
    ]
    with closing(Database(database_url)) as database:
        upgrade = command.upgrade
        with mock.patch.object(command, "upgrade", lambda config, _: upgrade(config, "0004")):
            migrate.upgrade(database, "receiver")
        with database.write() as connection:
            for row in rows:
                connection.execute(events.insert(), row)
            connection.execute(resources.insert().values(source="", tenant="", resource="", version=2.0**60))
        migrate.upgrade(database, "receiver")
        with database.read() as connection:
            found = {row.event_id: row for row in connection.execute(events.select())}
            # Lower than the remainder of any integer that rounds to that version.
            assert connection.execute(resources.select()).one().remainder < -(2**7)
    assert {name: "discarded" if row.discarded else row.status for name, row in found.items()} == {
        **{row["event_id"]: "discarded" for row in rows[:-1]},
        **dict.fromkeys("abc", "pending"),
        "dead": "dead",
        "handled": "processed",
        "unwanted": "discarded",
        "own": "ignored",
    }
    assert (found["a"].body, found["a"].type, found["a"].attempts) == (envelope("a"), "invoice.paid", 0)
    assert ids.created_at(found["a"].id) == ids.created_at(rows[1]["id"])
    assert found["dead"].history == [{"at": None, "outcome": "failed", "error": "KeyError"}]
