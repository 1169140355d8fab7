"""What has come of a recovery's deliveries, and what recoveries must remember when one is changed."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, case, func, select

from dispatcher.core.states import State
from dispatcher.store.statements import among, insert_many
from dispatcher.store.tables import deliveries, past_states, recovered

_status = deliveries.c.status
_PRESENT = func.coalesce(
    deliveries.c.replay, case((_status.in_(["pending", "succeeded"]), _status), else_="failed")
)
# For a row of `recovered` beside its delivery.
OUTCOME = func.coalesce(recovered.c.outcome, _PRESENT)


def remember(connection: Connection, ended: Sequence[State], now: datetime) -> None:
    """Before ended deliveries are resent or dismissed, which must rewrite no earlier count or outcome."""
    present = select(_PRESENT).where(deliveries.c.id == recovered.c.delivery_id).scalar_subquery()
    theirs = among(recovered.c.delivery_id, [each.id for each in ended]), recovered.c.outcome.is_(None)
    connection.execute(recovered.update().where(*theirs).values(outcome=present))
    rows = [
        {
            "delivery_id": each.id,
            "since": max(filter(None, (each.finished_at, each.changed_at)), default=now),
            "until": now,
            "status": each.status,
            "cause": each.cause,
            "replay": each.replay,
        }
        for each in ended
    ]
    insert_many(connection, past_states, rows)
