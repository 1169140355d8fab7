"""Runs the real emit and delivery code as if on earlier days."""

import time
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import msgspec
from sqlalchemy import func, select, text

from bench import seed
from dispatcher.common import clock, ids
from dispatcher.contract.inputs import NewEvent
from dispatcher.db import tables
from dispatcher.db.partitions import layout, pruning
from dispatcher.destinations.outcomes import Outcome
from dispatcher.engine import lifecycle, usage
from dispatcher.engine.access import SYSTEM
from dispatcher.engine.retry_policy import Decision
from dispatcher.engine.services import Services
from dispatcher.engine.states import Attempt
from dispatcher.operations.events.emitting import Emitter
from dispatcher.worker import maintenance, recorder

URL = "https://never-called.loopback.test/"


def noon(days_ago):
    return datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=days_ago)


class History:
    def __init__(self, stack):
        self.stack, self.api, self.services = stack, stack.api, stack.services
        self.database, self._elapsed = stack.services.database, timedelta()

    def add_days(self, oldest, newest=-1):
        seed.add_days(self.database, *(clock.to_microseconds(noon(each)) for each in (oldest, newest)))

    def customer(self, url=URL, **fields):
        """With one endpoint, as old as any event."""
        customer = self.stack.customer()
        customer.only_endpoint = customer.endpoint(url, **fields)
        with self.database.write() as connection:
            for table in (tables.customers, tables.endpoints):
                connection.execute(table.update().values(created_at=noon(1000)))
        return customer

    @contextmanager
    def on(self, days_ago):
        self._elapsed += timedelta(seconds=1)
        moment = noon(days_ago) + self._elapsed if days_ago else clock.now()
        started = time.monotonic()

        def now():
            return moment + timedelta(seconds=time.monotonic() - started)

        ticking = SimpleNamespace(time_ns=lambda: clock.to_microseconds(now()) * 1000)
        with mock.patch.object(clock, "now", now), mock.patch.multiple(ids, time=ticking, _latest=0):
            yield
            self._elapsed += timedelta(seconds=time.monotonic() - started)

    def emit(self, customer, days_ago, result="succeeded", **fields):
        """Returns the event. `result` is that of its first attempt, or None for none."""
        new = msgspec.json.decode(msgspec.json.encode(customer.event(**fields)), type=NewEvent)
        with self.on(days_ago):
            event = Emitter(self.services).emit(SYSTEM, new).event
            if result:
                self.attempt(event, result)
        self.database.in_chunks(usage.sum_some)
        return event

    def take(self, event):
        waiting = select(tables.deliveries.c.id).filter_by(event_id=event.id).where(text(tables.IS_WAITING))
        with self.database.read() as connection, pruning.within(connection):
            delivery_ids = connection.scalars(waiting).all()
        return lifecycle.take(self.database, 60, delivery_ids)

    def record(self, connection, leases, result="succeeded"):
        outcome = Outcome(result) if result == "succeeded" else Outcome(result, "http_400", "It was refused.")
        made = [Attempt(ids.new("att"), each, Decision(result), outcome, 0) for each in leases]
        recorder._write(self.services, connection, made)

    def attempt(self, event, result="succeeded"):
        leases = self.take(event)
        assert all(leases)
        self.database.transact(lambda connection: self.record(connection, leases, result))

    def retain(self, days):
        """One round of a worker's retention."""
        with (
            closing(
                Services(replace(self.services.settings, retention_days=days), for_worker=True)
            ) as worker,
            mock.patch("dispatcher.db.isolation.log") as log,
        ):
            maintenance.apply_retention(worker)
        assert not log.error.called, log.error.call_args

    def partitions(self):
        with self.database.read() as connection:
            return sorted(layout.read(connection))

    def rows(self, table):
        """How many it has in its time partitions, and how many in its default one."""
        in_time = table.c.partition_key > 0
        with self.database.read() as connection:
            return tuple(
                connection.execute(select(*(func.count().filter(each) for each in (in_time, ~in_time)))).one()
            )
