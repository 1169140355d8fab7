"""The switch that pauses all sending. Events are still accepted, and their deliveries wait."""

from datetime import datetime

from sqlalchemy import Connection, select

from dispatcher.common import clock
from dispatcher.db.statements import update_many, upsert
from dispatcher.db.tables import endpoints, state
from dispatcher.engine import audit
from dispatcher.engine.access import Actor
from dispatcher.engine.health import paused_while_failing
from dispatcher.engine.services import Services

_NAME = "sending_paused_at"
_IS_PAUSE = state.c.name == _NAME
_PAUSED_AT = select(state.c.value).where(_IS_PAUSE)
IS_PAUSED = _PAUSED_AT.exists()


def paused_at(connection: Connection) -> datetime | None:
    value = connection.scalar(_PAUSED_AT)
    return datetime.fromisoformat(value) if value else None


def pause(services: Services, actor: Actor) -> None:
    actor.require("administer")
    with services.database.write() as connection:
        adding = upsert(connection, state).values(name=_NAME, value=clock.now().isoformat())
        if connection.scalar(adding.on_conflict_do_nothing().returning(state.c.name)):
            audit.record(connection, actor, "sending.paused")


def resume(services: Services, actor: Actor) -> None:
    actor.require("administer")
    failing = (
        select(*endpoints.c["id", "status", "status_since", "failing_since", "failing_paused_seconds"])
        .where(endpoints.c.failing_since.is_not(None), endpoints.c.status.in_(["active", "paused"]))
        .order_by(endpoints.c.id)
        .with_for_update(key_share=True)
    )
    with services.database.write() as connection:
        value = connection.scalar(state.delete().where(_IS_PAUSE).returning(state.c.value))
        if value is None:
            return
        since = datetime.fromisoformat(value)
        excused = []
        for row in connection.execute(failing):
            # The time since an endpoint was paused itself is credited when it is resumed.
            end = row.status_since if row.status == "paused" else clock.now()
            seconds = row.failing_paused_seconds + paused_while_failing(row.failing_since, since, end)
            excused.append({"id": row.id, "failing_paused_seconds": seconds})
        update_many(connection, endpoints, excused)
        audit.record(connection, actor, "sending.resumed")
