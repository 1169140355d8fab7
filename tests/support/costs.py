"""Measures work without a clock: the statements that code sends, and the rows that they read."""

import re
from contextlib import contextmanager
from functools import lru_cache, partial
from unittest import mock

from sqlalchemy import Engine, event

# What may follow a table's name in the name of one of its partitions.
PARTITION = r"(?:_default|_\d+_\d+)?\b"
GROWING = r"webhook_(?:events|event_references|deliveries|attempts|traffic|audit_log)" + PARTITION


@contextmanager
def watching(services):
    """Yields the SQL statements and the Redis commands of this thread's operations."""
    statements, redis = [], services.queues.redis

    def note(_connection, _cursor, statement, parameters, *_):
        # The last two are sent every few seconds.
        if not re.match(r"BEGIN|INSERT INTO webhook_metrics|SELECT relname FROM pg_inherits", statement):
            statements.append((statement, parameters))

    event.listen(Engine, "after_cursor_execute", note)
    try:
        with mock.patch.object(redis, "execute_command", wraps=redis.execute_command) as commands:
            yield statements, commands
    finally:
        event.remove(Engine, "after_cursor_execute", note)


def plan_of(connection, statement, parameters):
    """PostgreSQL's, as it ran."""
    explaining = f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}"
    return connection.exec_driver_sql(explaining, parameters).scalar_one()[0]["Plan"]


def rows_read(connection, plan, tables=GROWING):
    """Of the tables that grow."""
    own = 0
    if re.match(tables, plan.get("Relation Name", "")):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        if plan["Node Type"] == "Bitmap Heap Scan":  # A limit ends it only after the whole bitmap is made.
            own = max(own, plan["Plans"][-1]["Actual Rows"] * plan["Plans"][-1]["Actual Loops"])
    if "Index Cond" in plan and plan["Actual Loops"]:
        # A condition on a later column alone walks the whole index, and the plan counts only the matches.
        first = _first_column(connection, plan["Index Name"])
        bare = partial(re.sub, r"[()]", "")  # An expression is bracketed differently in the two.
        if bare(first) not in bare(plan["Index Cond"]):
            asking = "SELECT reltuples FROM pg_class WHERE relname = %s"
            own += connection.exec_driver_sql(asking, (plan["Index Name"],)).scalar_one()
    return own + sum(rows_read(connection, below, tables) for below in plan.get("Plans", []))


@lru_cache(100)
def _first_column(connection, index):
    asking = "SELECT pg_get_indexdef(oid, 1, true) FROM pg_class WHERE relname = %s"
    return connection.exec_driver_sql(asking, (index,)).scalar_one()


def sqlite_steps(connection, statement, parameters):
    """In hundreds of its virtual machine's instructions."""
    steps, driver = [], connection.connection.driver_connection
    driver.set_progress_handler(partial(steps.append, None), 100)
    try:
        connection.exec_driver_sql(statement, parameters).all()
    finally:
        driver.set_progress_handler(None, 0)
    return len(steps)


def most_rows_sorted(plan):
    below = plan.get("Plans", [])
    own = below[0]["Actual Rows"] if plan["Node Type"] == "Sort" else 0
    return max([own, *map(most_rows_sorted, below)])
