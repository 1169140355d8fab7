"""A log in which every filter has a common value, a rare one, and one that was common long ago."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

from sqlalchemy import Boolean, Integer

from bench import seed
from dispatcher.common import clock, ids
from dispatcher.db import tables
from dispatcher.db.partitions import layout
from dispatcher.db.partitions.layout import DAY
from dispatcher.db.statements import insert_many
from dispatcher.engine import usage
from dispatcher.engine.usage import UsageChanges

START = datetime(2026, 1, 1, tzinfo=UTC)
DAYS = 20
# `big` has the older half of the log, and a few new rows. `late` has much of the rest.
BIG_ENDPOINT, FAILING_ENDPOINT = "ep_big", "ep_failing"
_FILLED = {Boolean: False, Integer: 0}


def made_id(prefix, moment, number):
    return f"{ids.floor(prefix, moment)}{number:020x}"


def moment_of(number):
    """Three events share each, as ties in a list's order. The first 60 are on 20 days, the rest on one."""
    return START + timedelta(days=min(number // 3, DAYS - 1), seconds=number // 3)


BIG_RECOVERY, SMALL_RECOVERY = (made_id("rec", START, number) for number in (0, 1))


def key_of(connection, table, row):
    """As the engine places it. Every seventh event is from before partitions."""
    if row["number"] % 7 == 6:
        return 0
    key = clock.to_microseconds(moment_of(row["number"]))
    if table is tables.deliveries and (row["status"] != "succeeded" or row["replay"]):
        return -key
    return layout.place(layout.existing(connection), key, row["created_at"])


class SkewedLog:
    """`rows` has what it stores, by table. `size` is the number of events."""

    def __init__(self, size):
        self.size, self.rows = size, defaultdict(list)
        small = [f"small{n}" for n in range(size // 4)]
        for number, customer in enumerate(["big", "late", *small]):
            self._add(tables.customers, id=customer, created_at=moment_of(number))
            status = "disabled" if number == 5 else "deleted" if number > 12 else "active"
            self._endpoint(f"ep_{customer}", customer, status)
        self._endpoint(FAILING_ENDPOINT, "big", "active")
        for number, customer in enumerate(["big", "big", *small]):
            recovery_id, selection = made_id("rec", moment_of(number), number), {"include": ["failed"]}
            self._add(tables.recoveries, id=recovery_id, customer_id=customer, selection=selection)
        for number in range(size):
            is_old = number < size // 2
            newer = "late" if number % 3 else small[number % min(len(small), 50)]
            self._event(number, "big" if is_old or number % (size // 8) == 1 else newer, is_old)

    def store(self, database, part=slice(None)):
        """`part` is of the tables that grow with the events. The others are stored with its first part."""
        if not database.is_sqlite:  # One day has no partition.
            first = clock.to_microseconds(START)
            seed.add_days(database, first, first + 6 * DAY)
            seed.add_days(database, first + 8 * DAY, first + (DAYS - 1) * DAY)
        with database.write() as connection:
            for table in tables.metadata.sorted_tables:
                rows = self.rows.get(table, [])
                if table in (tables.customers, tables.endpoints, tables.recoveries):
                    rows = [] if part.start else rows
                else:
                    numbers = range(self.size)[part]
                    rows = [row for row in rows if row["number"] in numbers]
                if table in tables.LOG and not database.is_sqlite:
                    rows = [row | {"partition_key": key_of(connection, table, row)} for row in rows]
                insert_many(
                    connection, table, [{k: v for k, v in row.items() if k in table.c} for row in rows]
                )
            changes = UsageChanges()
            for event in self.rows[tables.events][part]:
                changes.add(event["customer_id"], event["type"], *[event["created_at"]] * 2, events=1)
            insert_many(connection, tables.usage_changes, changes.rows)
        database.in_chunks(usage.sum_some)

    def _add(self, table, **given):
        required = (each for each in table.c if not each.nullable and each.server_default is None)
        filled = {
            each.key: next((value for kind, value in _FILLED.items() if isinstance(each.type, kind)), "")
            for each in required
        }
        self.rows[table].append(row := filled | given)
        return row

    def _endpoint(self, endpoint_id, customer, status):
        self._add(
            tables.endpoints,
            id=endpoint_id,
            customer_id=customer,
            url="https://never-called.loopback.test/",
            status=status,
            payload_version="v2" if status == "paused" else None,
            body_format="envelope",
            failing_paused_seconds=0,
            failed_deliveries=[],
            **dict.fromkeys(["status_since", "created_at", "updated_at"], START),
        )

    def _event(self, number, customer, is_old):
        moment, is_rare = moment_of(number), number % (self.size // 3) == 7
        # Those of one moment are not stored in the order of their ids.
        event_id = made_id("evt", moment, number * 7919 % 10007)
        references = ["rare" if is_rare else "old" if is_old else "common", f"order-{number}"]
        event = self._add(
            tables.events,
            number=number,
            id=event_id,
            customer_id=customer,
            type="rare" if is_rare else f"old.kind{number % 20}" if is_old and number % 2 else "common",
            references=references,
            channels=["rare" if is_rare else "common"],
            created_at=moment,
        )
        for each in references:
            self._add(
                tables.event_references, number=number, event_id=event_id, reference=each, created_at=moment
            )
        status = "cancelled" if is_rare else "skipped" if number % 11 == 0 else "succeeded"
        self._delivery(event, f"ep_{customer}", status, moment)
        if is_old:  # Some were made long after their events, as by a recovery.
            self._delivery(event, FAILING_ENDPOINT, "failed", moment_of(number + 90 * (number % 9 == 0)))
        self._add(
            tables.audit_log,
            number=number,
            id=made_id("aud", moment, number),
            customer_id=customer,
            created_at=moment,
            actor="cli:rare" if is_rare else "staff:old" if is_old else "key:common",
            action="rare" if is_rare else "old" if is_old and number % 2 else "common",
            target="rare" if is_rare else "common" if number % 5 else "old" if is_old else None,
        )

    def _delivery(self, event, endpoint_id, status, moment):
        number, serial = event["number"], len(self.rows[tables.deliveries])
        tries = {"skipped": 0, "failed": 2}.get(status, 1)
        delivery = self._add(
            tables.deliveries,
            number=number,
            id=made_id("dlv", moment, serial),
            event=event,
            event_id=event["id"],
            endpoint_id=endpoint_id,
            customer_id=event["customer_id"],
            type=event["type"],
            status=status,
            cause={"failed": "http_500", "cancelled": "cancelled"}.get(status),
            replay="succeeded" if status == "succeeded" and number % 2 else None,
            attempt_count=tries,
            finished_at=moment,
            created_at=moment,
            last_attempt_at=moment + timedelta(seconds=tries - 1) if tries else None,
            last_error="It failed." if status == "failed" else None,
            recoveries=[BIG_RECOVERY] * (status == "failed") + [SMALL_RECOVERY] * (serial in (3, 4, 5)),
        )
        for each in delivery["recoveries"]:
            self._add(tables.recovered, number=number, recovery_id=each, delivery_id=delivery["id"])
        for made_at in (moment + timedelta(seconds=each) for each in range(tries)):
            self._add(
                tables.attempts,
                number=number,
                id=made_id("att", made_at, serial),
                delivery=delivery,
                delivery_id=delivery["id"],
                trigger="first",
                created_at=made_at,
                status_code=200 if status == "succeeded" else 500,
                error_code=None if status == "succeeded" else "http_500",
            )
