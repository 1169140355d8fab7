"""Measures work without a clock: the statements that code sends, and the rows that they read."""

import re
from contextlib import contextmanager
from unittest import mock

from sqlalchemy import Engine, event

GROWING = r"webhook_(?:events|event_references|deliveries|attempts|traffic|audit_log)\b"


@contextmanager
def watching(services):
    """Yields the SQL statements and the Redis commands of this thread's operations."""
    statements, redis = [], services.queues.redis

    def note(_connection, _cursor, statement, parameters, *_):
        if not re.match(r"BEGIN|INSERT INTO webhook_metrics", statement):
            statements.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", note)
    try:
        with mock.patch.object(redis, "execute_command", wraps=redis.execute_command) as commands:
            yield statements, commands
    finally:
        event.remove(Engine, "before_cursor_execute", note)


def plan_of(connection, statement, parameters):
    """PostgreSQL's, as it ran."""
    explaining = f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}"
    return connection.exec_driver_sql(explaining, parameters).scalar_one()[0]["Plan"]


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    is_log = re.match(GROWING, plan.get("Relation Name", ""))
    return (own if is_log else 0) + sum(map(rows_read, plan.get("Plans", [])))


def most_rows_sorted(plan):
    below = plan.get("Plans", [])
    own = below[0]["Actual Rows"] if plan["Node Type"] == "Sort" else 0
    return max([own, *map(most_rows_sorted, below)])
