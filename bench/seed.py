"""Fills PostgreSQL with a long log directly, since a million emits would take minutes."""

import json

from sqlalchemy import text

from bench.rig import DATA
from dispatcher.common import clock
from dispatcher.db.database import Database
from dispatcher.engine import traffic

# The one customer that may have a large share of a log. Three in ten of its deliveries have failed.
BIG = "big"
# Row n is n half-seconds old, so a million rows span six days. Its ids have our form.
_ROWS = f"""
    FROM (
        SELECT n, at, CASE WHEN is_big THEN '{BIG}' ELSE :prefix || n % :customers END AS customer,
            'invoice.kind' || n % :types AS type,
            lpad(to_hex((extract(epoch FROM at) * 1e6)::bigint), 13, '0') || left(md5(n::text), 20) AS key,
            CASE WHEN n % 101 < :failed_in_101 OR is_big AND n % 101 < 30 THEN 'failed' ELSE :status END
                AS status
        FROM generate_series(CAST(:last AS int), :first, -1) n,
            LATERAL (SELECT CAST(:now AS timestamptz) - n * interval '0.5 s' AS at) moment,
            LATERAL (SELECT n % 3 < :big_in_3 AS is_big) share
    ) made
"""
_WITH_ENDPOINT = f"{_ROWS} JOIN webhook_endpoints e ON e.customer_id = made.customer"
INSERTS = [
    f"""
    INSERT INTO webhook_events (id, customer_id, type, timestamp, "references", test, created_at, data)
    SELECT 'evt_' || key, customer, type, '2026-01-01T00:00:00.000Z', json_build_array('order-' || n),
        false, at, :data
    {_ROWS}""",
    f"INSERT INTO webhook_event_references SELECT 'evt_' || key, 'order-' || n, at {_ROWS}",
    f"""
    INSERT INTO webhook_deliveries (id, event_id, endpoint_id, customer_id, type, size, status, position,
        trigger, attempt_count, resent, erased, last_attempt_at, last_duration_ms, finished_at,
        cause, last_error, next_attempt_at)
    SELECT 'dlv_' || key, 'evt_' || key, e.id, customer, type, 1000, made.status, 0,
        'first', (made.status <> 'skipped')::int, false, false, at, n % 200, at,
        CASE WHEN made.status = 'failed' THEN 'http_40' || n % 5 END,
        CASE WHEN made.status = 'failed' THEN 'The endpoint refused it.' END,
        CASE WHEN made.status = 'pending' THEN at END
    {_WITH_ENDPOINT} ORDER BY key""",
    f"""
    INSERT INTO webhook_attempts (id, delivery_id, trigger, url, duration_ms, status_code,
        response_headers, response_truncated, response_body)
    SELECT 'att_' || key, 'dlv_' || key, 'first', e.url, n % 200, 200, '{{}}', false, 'ok'
    {_WITH_ENDPOINT} WHERE made.status <> 'skipped' ORDER BY key""",
    f"""
    INSERT INTO webhook_traffic
    SELECT coalesce(e.id, ''), floor(extract(epoch FROM at) / 60 / span) * span AS minute,
        count(*) FILTER (WHERE made.status = 'succeeded'), count(*) FILTER (WHERE made.status = 'failed'),
        sum(n % 200)
    {_WITH_ENDPOINT},
        LATERAL (SELECT CASE WHEN n < 65 * 120 THEN 1 ELSE {traffic.MERGED_MINUTES} END AS span) merged
    WHERE made.status <> 'skipped' AND n < 8 * 86400 * 2
    GROUP BY minute, ROLLUP (e.id) ON CONFLICT DO NOTHING""",
]


def log(
    database: Database, rows: range, prefix: str, customers: int, status: str, failed_in_101: int = 0
) -> None:
    """An event and a delivery for each of `rows`, for the customers `prefix`0, `prefix`1, … in turn."""
    values = values_for(rows, prefix, customers, status, failed_in_101)
    with database.write() as connection:
        connection.execute(text("SET LOCAL session_replication_role = replica"))  # Skips foreign key checks.
        for statement in INSERTS:
            connection.execute(text(statement), values)
    settle(database)


def values_for(
    rows: range, prefix: str, customers: int, status: str, failed_in_101: int
) -> dict[str, object]:
    """The parameters of INSERTS."""
    return {
        "first": rows.start,
        "last": rows.stop - 1,
        "prefix": prefix,
        "customers": customers,
        "status": status,
        "failed_in_101": failed_in_101,
        "types": 7,
        "big_in_3": 0,
        "now": clock.now(),
        "data": json.dumps(DATA).encode(),
    }


def settle(database: Database) -> None:
    """Does now what PostgreSQL would have done while such a log grew."""
    with database.read() as connection:
        connection.execute(text("VACUUM ANALYZE"))
        connection.execute(text("CHECKPOINT"))
