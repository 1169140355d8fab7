"""Reads usage, and writes that of past days as a transaction of that day would have."""

from collections import Counter
from datetime import UTC, datetime

from sqlalchemy import func, select

from dispatcher.common import clock
from dispatcher.db.statements import insert_many
from dispatcher.db.tables import usage_changes
from dispatcher.engine import usage

COUNTS = ("events", "bytes", "deliveries", "attempts", "succeeded", "failed")
# Of the data that `Customer.emit` sends.
SIZE = len('{"n": 1}')


def totals(api, **query):
    """The counts that are not zero, over all days, since a test may run past midnight."""
    found = Counter()
    for row in api.every("/v1/usage", **query):
        found.update({name: row[name] for name in COUNTS})
    return {name: count for name, count in found.items() if count}


def of(customer):
    return totals(customer.api, customer=customer.id)


def delivered(count):
    return {
        "events": count,
        "bytes": count * SIZE,
        "deliveries": count,
        "attempts": count,
        "succeeded": count,
    }


def add_changes(connection, rows):
    """Each is a stored customer id, a type, a day and its number of events."""
    changes = usage.UsageChanges()
    for customer, kind, day, events in rows:
        at = datetime.fromisoformat(str(day)).replace(tzinfo=UTC)
        changes.add(customer, kind, clock.now(), at, events=events, bytes=events * SIZE)
    insert_many(connection, usage_changes, changes.rows)


def record(stack, rows):
    with stack.services.database.write() as connection:
        add_changes(connection, rows)


def sum_all(stack):
    stack.services.database.in_chunks(usage.sum_some)


def unsummed(stack):
    with stack.services.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(usage_changes))
