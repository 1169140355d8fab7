"""What has come of a recovery's deliveries, and what recoveries must remember when one is changed."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, case, func, select

from dispatcher.db.statements import insert_many
from dispatcher.db.tables import deliveries, past_states, recovered
from dispatcher.engine.states import State

_status = deliveries.c.status
_PRESENT = func.coalesce(
    deliveries.c.replay, case((_status.in_(["pending", "succeeded"]), _status), else_="failed")
)
# For a row of `recovered` beside its delivery.
OUTCOME = func.coalesce(recovered.c.outcome, _PRESENT)


def freeze_outcomes(connection: Connection, which: ColumnElement[bool]) -> None:
    """Before these ended deliveries are resent or removed, which must rewrite no earlier outcome."""
    present = select(_PRESENT).where(deliveries.c.id == recovered.c.delivery_id).scalar_subquery()
    theirs = recovered.c.delivery_id.in_(select(deliveries.c.id).where(which)), recovered.c.outcome.is_(None)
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
