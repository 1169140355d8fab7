"""What has come of a recovery's deliveries, and what recoveries must remember when one is changed."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, func, select

from dispatcher.common import clock, ids
from dispatcher.db.partitions import days, pruning
from dispatcher.db.partitions.layout import DAY, Partition
from dispatcher.db.statements import insert_many
from dispatcher.db.tables import deliveries, past_states, recovered
from dispatcher.engine.states import State

_status = deliveries.c.status
_PRESENT = func.coalesce(
    deliveries.c.replay, case((_status.in_(["pending", "succeeded"]), _status), else_="failed")
)
# For a row of `recovered` beside its delivery.
OUTCOME = func.coalesce(recovered.c.outcome, _PRESENT)


def read_members(connection: Connection, recovery_id: str, statement: Select[*tuple[Any, ...]]) -> list[Any]:
    """For a statement that joins a recovery's members to their deliveries. It may run in several steps."""
    member = recovered.c.delivery_id
    ends = (
        select(each(member)).where(recovered.c.recovery_id == recovery_id) for each in (func.min, func.max)
    )
    first, last = connection.execute(select(*(each.scalar_subquery() for each in ends))).one()
    rows: list[Any] = []
    for step in days.in_steps(days.between(connection, *map(ids.created_at, (first, last)))) if first else ():
        with pruning.within(connection, step.days):
            rows += connection.execute(statement.where(step.has_id("dlv", member)))
    return rows


def freeze_outcomes(connection: Connection, which: ColumnElement[bool]) -> None:
    """Before these ended deliveries are resent or removed, which must rewrite no earlier outcome."""
    present = select(_PRESENT).where(deliveries.c.id == recovered.c.delivery_id).scalar_subquery()
    theirs = recovered.c.delivery_id.in_(select(deliveries.c.id).where(which)), recovered.c.outcome.is_(None)
    connection.execute(recovered.update().where(*theirs).values(outcome=present))


def freeze_outcomes_in(partition: Partition, connection: Connection) -> None:
    """Before it is dropped. It starts from the recoveries' members, which are far fewer than its rows."""
    start, end, member = *partition, recovered.c.delivery_id
    first, last = (
        ids.floor("dlv", clock.from_microseconds(each)) for each in (start, end // DAY * DAY + DAY)
    )
    its = deliveries.c.id == member, deliveries.c.partition_key >= start, deliveries.c.partition_key < end
    present = select(_PRESENT).where(*its).scalar_subquery()
    theirs = member >= first, member < last, recovered.c.outcome.is_(None), present.is_not(None)
    with pruning.within(connection, [*range(start, end, DAY), end - 1]):
        connection.execute(recovered.update().where(*theirs).values(outcome=present))


def keep_past_states(connection: Connection, changing: Iterable[State], now: datetime) -> None:
    """Of those that had ended, so that an earlier count still finds them."""
    rows = [
        {
            "delivery_id": each.id,
            "since": max(filter(None, (each.finished_at, each.changed_at)), default=now),
            "until": now,
            "status": each.status,
            "cause": each.cause,
            "replay": each.replay,
        }
        for each in changing
        if not each.next_attempt_at
    ]
    insert_many(connection, past_states, rows)
