"""Fills PostgreSQL with a long log directly, since a million emits would take minutes."""

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sqlalchemy import inspect, text

from bench.rig import DATA
from dispatcher.common import clock
from dispatcher.db.database import Database
from dispatcher.db.partitions import ddl, layout
from dispatcher.db.partitions.layout import DAY, Partition
from dispatcher.engine import traffic

# The one customer that may have a large share of a log. Three in ten of its deliveries have failed.
BIG = "big"
SMALL_DATA = b'{"id":"in_1042","total":4200}'
# Row n is n steps old. At half a second, a million rows span six days. Its ids have our form.
_ROWS = f"""
    FROM (
        SELECT n, at, micros, CASE WHEN is_big THEN '{BIG}' ELSE :prefix || n % :customers END AS customer,
            'invoice.kind' || n % :types AS type,
            lpad(to_hex(micros), 13, '0') || left(md5(n::text), 20) AS key,
            CASE WHEN n % 101 < :failed_in_101 OR is_big AND n % 101 < 30 THEN 'failed' ELSE :status END
                AS status
        FROM generate_series(CAST(:last AS int), :first, -1) n,
            LATERAL (SELECT CAST(:now AS timestamptz) - n * make_interval(secs => :step) AS at) moment,
            LATERAL (SELECT (extract(epoch FROM at) * 1e6)::bigint AS micros, n % 3 < :big_in_3 AS is_big) m
    ) made
"""
_WITH_ENDPOINT = f"{_ROWS} JOIN webhook_endpoints e ON e.customer_id = made.customer"
_TRAFFIC = f"""
    INSERT INTO webhook_traffic
    SELECT coalesce(e.id, ''), floor(extract(epoch FROM at) / 60 / span) * span AS minute,
        count(*) FILTER (WHERE made.status = 'succeeded'), count(*) FILTER (WHERE made.status = 'failed'),
        sum(n % 200)
    {_WITH_ENDPOINT},
        LATERAL (SELECT CASE WHEN n * :step < 65 * 60 THEN 1 ELSE {traffic.MERGED_MINUTES} END AS span) merged
    WHERE made.status <> 'skipped' AND n * :step < 8 * 86400
    GROUP BY minute, ROLLUP (e.id) ON CONFLICT DO NOTHING"""
# In the form of db/partitions/event_keys.py, though not their digests.
_EVENT_KEYS = f"""
    INSERT INTO webhook_event_keys SELECT left(encode(decode(md5(key), 'hex'), 'base64'), 15), micros
    {_ROWS} WHERE :with_keys"""
# Lists find their partitions by these. Only the days that have a row count.
_USAGE = f"""
    INSERT INTO webhook_usage
    SELECT 'live', 'day', concat_ws(',', CASE WHEN customer > '' THEN 'customer' END,
            CASE WHEN type > '' THEN 'type' END),
        day, coalesce(customer, ''), coalesce(type, ''), count(*), 0, count(*), count(*), 0
    FROM (SELECT customer, type, CAST(to_char(at, 'YYYYMMDD') AS int) AS day {_ROWS}) each
    GROUP BY day, CUBE (customer, type) ON CONFLICT DO NOTHING"""
# Not those that a partition has from its table.
_PLAIN_INDEXES = """
    SELECT CAST(indexrelid AS regclass), replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON ')
    FROM pg_index WHERE NOT indisunique AND indexrelid NOT IN (SELECT inhrelid FROM pg_inherits)
        AND CAST(CAST(indrelid AS regclass) AS text) ~ 'events|references|deliveries|attempts|audit_log'
    ORDER BY indexprs IS NULL"""


def log(
    database: Database, rows: range, prefix: str, customers: int, status: str, failed_in_101: int = 0
) -> None:
    """An event and a delivery for each of `rows`, for the customers `prefix`0, `prefix`1, … in turn."""
    values = values_for(rows, prefix, customers, status, failed_in_101)
    _two_at_a_time(database, _prepare(database, values), values)
    settle(database)


def large_log(database: Database, values: Mapping[str, Any], *others: str) -> None:
    """Building an index afterwards is several times quicker than growing it. `others` insert more rows."""
    inserts = _prepare(database, values)
    with database.write() as connection:
        indexes = connection.execute(text(_PLAIN_INDEXES)).all()
        connection.execute(text(f"DROP INDEX {', '.join(name for name, _ in indexes)}"))
    _two_at_a_time(database, [*inserts, *others], values)
    _two_at_a_time(database, [definition.replace(":", r"\:") for _, definition in indexes], {})
    settle(database)


def values_for(rows: range, prefix: str, customers: int, status: str, failed_in_101: int) -> dict[str, Any]:
    """The parameters of the statements."""
    return {
        "first": rows.start,
        "last": rows.stop - 1,
        "prefix": prefix,
        "customers": customers,
        "status": status,
        "failed_in_101": failed_in_101,
        "types": 7,
        "big_in_3": 0,
        "step": 0.5,
        "with_keys": False,
        "now": clock.now(),
        "data": json.dumps(DATA).encode(),
    }


def settle(database: Database) -> None:
    """Does now what PostgreSQL would have done while such a log grew."""
    with database.read() as connection:
        connection.execute(text("VACUUM ANALYZE"))
        connection.execute(text("CHECKPOINT"))


def add_days(database: Database, since: int, until: int) -> None:
    """The partitions that workers would have made for those keys."""
    for day in range(since // DAY * DAY, until + 1, DAY):
        with database.write() as connection:
            if not any(each.start < day + DAY and day < each.end for each in layout.read(connection)):
                ddl.create(connection, Partition(day, day + DAY))
    layout.forget(database.engine)


def _prepare(database: Database, values: Mapping[str, Any]) -> list[str]:
    """Returns the statements that insert the rows. Another checkout's tables may have no partitions."""
    with database.read() as connection:
        is_partitioned = inspect(connection).has_table("webhook_event_keys")
    key = final_key = column = ""
    if is_partitioned:
        now = clock.to_microseconds(values["now"])
        add_days(database, now - round(values["last"] * values["step"] * 1e6), now)
        column, key = ", partition_key", ", micros"
        final_key = ", CASE WHEN made.status = 'succeeded' THEN micros ELSE -micros END"
    events = f"""
        INSERT INTO webhook_events (id, customer_id, type, timestamp, "references", test, created_at, data,
            idempotency_key{column})
        SELECT 'evt_' || key, customer, type, '2026-01-01T00:00:00.000Z', json_build_array('order-' || n),
            false, at, :data, CASE WHEN :with_keys THEN md5(key) END{key}
        {_ROWS}"""
    references = f"INSERT INTO webhook_event_references SELECT 'evt_' || key, 'order-' || n, at{key} {_ROWS}"
    deliveries = f"""
        INSERT INTO webhook_deliveries (id, event_id, endpoint_id, customer_id, type, size, status, position,
            trigger, attempt_count, resent, erased, last_attempt_at, last_duration_ms, finished_at,
            cause, last_error, next_attempt_at{column})
        SELECT 'dlv_' || key, 'evt_' || key, e.id, customer, type, 1000, made.status, 0,
            'first', (made.status <> 'skipped')::int, false, false, at, n % 200, at,
            CASE WHEN made.status = 'failed' THEN 'http_40' || n % 5 END,
            CASE WHEN made.status = 'failed' THEN 'The endpoint refused it.' END,
            CASE WHEN made.status = 'pending' THEN at END{final_key}
        {_WITH_ENDPOINT} ORDER BY key"""
    attempts = f"""
        INSERT INTO webhook_attempts (id, delivery_id, trigger, url, duration_ms, status_code,
            response_headers, response_truncated, response_body{column})
        SELECT 'att_' || key, 'dlv_' || key, 'first', e.url, n % 200, 200, '{{}}', false, 'ok'{key}
        {_WITH_ENDPOINT} WHERE made.status <> 'skipped' ORDER BY key"""
    return [events, deliveries, attempts, references, _TRAFFIC, *[_EVENT_KEYS, _USAGE] * is_partitioned]


def _two_at_a_time(database: Database, statements: Iterable[str], values: Mapping[str, object]) -> None:
    def run(statement: str) -> None:
        with database.write() as connection:
            connection.exec_driver_sql(
                "SET LOCAL session_replication_role = replica;"  # Skips foreign key checks.
                " SET LOCAL work_mem = '1GB'; SET LOCAL maintenance_work_mem = '1GB'"
            )
            connection.execute(text(statement), values)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, statements))
