"""Checks that PostgreSQL's vacuum runs, keeps up, and is not held back."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import text

from dispatcher.contract.text import plural
from dispatcher.engine.services import Services
from dispatcher.operations.doctor.findings import Findings, ok, problem, skipped, warning

# Autovacuum starts when a fifth of a table's rows are dead, so twice that means that it is late.
MANY_DEAD_ROWS, _DEAD_SHARE = 100_000, 0.4
# A busy table of few rows passes both between two runs of autovacuum, which are a minute apart.
_RECENT_VACUUM = "10 minutes"
OLD_SECONDS, OLD_TRANSACTIONS = 3600, 1_000_000
# PostgreSQL refuses writes shortly before 2.1 billion.
DANGEROUS_AGE = 1_500_000_000
# As a multiple of the age at which autovacuum starts to freeze rows.
LATE_FREEZE = 2

_OURS = r"relname LIKE 'webhook\_%' AND pg_table_is_visible(pg_class.oid)"
_WITHOUT_AUTOVACUUM = f"""
SELECT relname FROM pg_class, pg_options_to_table(reloptions)
WHERE {_OURS} AND CASE WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::boolean END
ORDER BY relname
"""
_DEAD_ROWS = f"""
SELECT relname, dead, dead > :many AND dead > :share * pg_stat_get_live_tuples(oid) AND coalesce(
    greatest(pg_stat_get_last_vacuum_time(oid), pg_stat_get_last_autovacuum_time(oid)), '-infinity'
) < now() - interval '{_RECENT_VACUUM}' AS is_late
FROM pg_class, pg_stat_get_dead_tuples(oid) AS dead WHERE relkind = 'r' AND {_OURS} ORDER BY dead DESC
"""
# Another role's session hides when its transaction began, but not its age in transactions.
# A standby's session has no database, and autovacuum's has no role.
_HOLDERS = """
SELECT * FROM (
    SELECT 'session' AS kind, pid::text AS name, greatest(age(backend_xmin), age(backend_xid)) AS age,
        extract(epoch FROM now() - xact_start) AS seconds
    FROM pg_stat_activity
    WHERE coalesce(datname = current_database(), true) AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
        AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    UNION ALL
    SELECT 'replication slot', slot_name, greatest(age(xmin), age(catalog_xmin)), NULL
    FROM pg_replication_slots
    UNION ALL
    SELECT 'prepared transaction', gid, age(transaction), extract(epoch FROM now() - prepared)
    FROM pg_prepared_xacts WHERE database = current_database()
) AS holders
WHERE age > :transactions OR (age IS NOT NULL AND seconds > :seconds) ORDER BY age DESC LIMIT 3
"""
_RELEASING = {
    "session": "Let it finish if it is a backup. Otherwise end it with `SELECT pg_terminate_backend({})`.",
    "replication slot": "Start its consumer, or drop it with `SELECT pg_drop_replication_slot('{}')`.",
    "prepared transaction": "Commit it, or end it with `ROLLBACK PREPARED '{}'`.",
}
_OLDEST_DATABASE = """
SELECT datname, age(datfrozenxid), current_setting('autovacuum_freeze_max_age')::int
FROM pg_database ORDER BY 2 DESC LIMIT 1
"""


def is_automatic(services: Services) -> Findings:
    # Without `track_counts`, autovacuum never learns of dead rows.
    off = [name for name in ("autovacuum", "track_counts") if not _is_on(services, name)]
    for name in off:
        yield problem(f"`{name}` is off, so dead rows pile up.", f"Set `{name} = on` in PostgreSQL.")
    if tables := [row.relname for row in _rows(services, _WITHOUT_AUTOVACUUM)]:
        yield warning(
            f"Autovacuum is off for {plural(len(tables), 'table')}, such as {tables[0]}.",
            f"Run `ALTER TABLE {tables[0]} RESET (autovacuum_enabled)`, and the same for any others.",
        )
    elif not off:
        yield ok("Autovacuum is on.")


def dead_rows(services: Services) -> Findings:
    if not _is_on(services, "track_counts"):
        yield skipped("PostgreSQL does not count dead rows while `track_counts` is off.")
        return
    tables = _rows(services, _DEAD_ROWS, many=MANY_DEAD_ROWS, share=_DEAD_SHARE)
    if late := [each for each in tables if each.is_late]:
        yield warning(
            f"Vacuum is late on {plural(len(late), 'table')}, with {sum(each.dead for each in late):,} dead"
            f" rows. {late[0].relname} has the most.",
            f"Run `VACUUM {late[0].relname}`. If this recurs, raise `autovacuum_vacuum_cost_limit`.",
        )
    else:
        yield ok(f"Vacuum keeps up. The tables have {plural(sum(each.dead for each in tables), 'dead row')}.")


def held_back(services: Services) -> Findings:
    holders = _rows(services, _HOLDERS, transactions=OLD_TRANSACTIONS, seconds=OLD_SECONDS)
    for kind, name, age, seconds in holders:
        since = f"{seconds / 60:,.0f} minutes and " if seconds is not None else ""
        yield warning(
            f"The {kind} {name} has held vacuum back for {since}{plural(age, 'transaction')}.",
            _RELEASING[kind].format(name.replace("'", "''")),
        )
    if not holders:
        yield ok("No old transaction or replication slot holds vacuum back.")


def transaction_ids(services: Services) -> Findings:
    """Of every database on the server, since any one of them can stop the writes of all."""
    [(name, age, freezes_at)] = _rows(services, _OLDEST_DATABASE)
    summary = f"The oldest transaction id, in the database {name}, is {plural(age, 'transaction')} old."
    remedy = "End what holds vacuum back, and run `VACUUM` there. PostgreSQL refuses writes at 2.1 billion."
    if age > DANGEROUS_AGE:
        yield problem(summary, remedy)
    elif age > LATE_FREEZE * freezes_at:
        yield warning(summary, remedy)
    else:
        yield ok(summary)


def _is_on(services: Services, setting: str) -> bool:
    return bool(_rows(services, "SELECT current_setting(:name)::boolean", name=setting)[0][0])


def _rows(services: Services, query: str, **values: object) -> Sequence[Any]:
    with services.database.read() as connection:
        return connection.execute(text(query), values).all()
