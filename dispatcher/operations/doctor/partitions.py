"""Checks that workers make the log's partitions ahead, and drop the expired ones."""

from sqlalchemy import text

from dispatcher.common import clock
from dispatcher.contract import times
from dispatcher.contract.text import plural
from dispatcher.db.partitions import ddl
from dispatcher.db.partitions.layout import DAY, SECOND
from dispatcher.engine.services import Services
from dispatcher.operations.doctor.findings import Findings, ok, problem, warning
from dispatcher.operations.reports import log_partitions

_MAY_CHANGE = text(
    "SELECT pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')"
    " FROM pg_class WHERE oid = to_regclass('webhook_events')"
)
# Longer than a few rounds of retention.
_DROPPED_WITHIN = 3600 * SECOND
_IF_LOCKED = "If a worker logs `partition_postponed`, end the long transaction or backup that is in its way."


def are_ahead(services: Services) -> Findings:
    found, days = log_partitions.read(services), services.settings.retention_days
    assert found
    with services.database.read() as connection:
        may_change = connection.scalar(_MAY_CHANGE)
    expired_to = clock.to_microseconds(clock.now()) - days * DAY
    if not may_change:
        yield problem(
            "Our role may not make or drop partitions.",
            "Run the workers as the role that owns the tables, with the privilege CREATE on their schema.",
        )
    elif found.ahead_seconds * SECOND < ddl.width_for(days):
        yield warning(
            "Partitions are not made ahead. Events are still accepted, but will be deleted row by row.",
            f"Start a worker. {_IF_LOCKED}",
        )
    elif late := [each for each in found.partitions if each.end + _DROPPED_WITHIN < expired_to]:
        yield warning(
            f"The disk still holds {plural(len(late), 'expired partition')}.",
            f"See that the workers have this DISPATCHER_RETENTION_DAYS. {_IF_LOCKED}",
        )
    else:
        until = times.exact(clock.after(found.ahead_seconds))
        yield ok(f"The log has {plural(len(found.partitions), 'partition')}, up to {until}.")
