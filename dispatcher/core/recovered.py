"""What has come of the deliveries that a recovery sent again."""

from collections.abc import Iterable

from sqlalchemy import Connection, case, func, select

from dispatcher.store.statements import among
from dispatcher.store.tables import deliveries, recovered

_status = deliveries.c.status
_PRESENT = func.coalesce(
    deliveries.c.replay, case((_status.in_(["pending", "succeeded"]), _status), else_="failed")
)
# For a row of `recovered` beside its delivery.
OUTCOME = func.coalesce(recovered.c.outcome, _PRESENT)


def freeze(connection: Connection, delivery_ids: Iterable[str]) -> None:
    """Before finished deliveries are sent once more, which must not rewrite earlier recoveries' outcomes."""
    present = select(_PRESENT).where(deliveries.c.id == recovered.c.delivery_id).scalar_subquery()
    theirs = among(recovered.c.delivery_id, delivery_ids), recovered.c.outcome.is_(None)
    connection.execute(recovered.update().where(*theirs).values(outcome=present))
