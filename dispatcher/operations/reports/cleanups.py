"""What has taken effect already, and is still being finished by the workers."""

from sqlalchemy import func, select

from dispatcher.db import tables
from dispatcher.db.tables import deliveries, endpoints
from dispatcher.engine import schedule
from dispatcher.engine.access import Actor, visible
from dispatcher.engine.services import Services
from dispatcher.operations.customers import erasures
from dispatcher.operations.deliveries.deliveries import has_status
from dispatcher.operations.reports import backlogs
from dispatcher.views import Cleanup


def list_cleanups(services: Services, actor: Actor) -> list[Cleanup]:
    waiting = backlogs.count(deliveries.c.endpoint_id == endpoints.c.id, has_status("pending"))
    stopped = schedule.WITH_WORK.add_columns(endpoints.c.customer_id, waiting.label("waiting")).where(
        visible(actor, endpoints), endpoints.c.status.in_(["disabled", "deleted"])
    )
    erasing = select(tables.erasures).order_by(tables.erasures.c.at)
    with services.database.read() as connection:
        found = [
            Cleanup(
                kind="skipping" if row.status == "disabled" else "cancelling",
                customer=row.customer_id,
                endpoint=row.id,
                remaining=row.waiting,
            )
            for row in connection.execute(stopped)
        ]
        for customer_id, at in connection.execute(erasing).all() if actor.can("audit") else ():
            counting = erasures.events_of(customer_id, at).with_only_columns(func.count())
            left = connection.execute(counting).scalar_one()
            found.append(Cleanup(kind="erasing", customer=customer_id, endpoint=None, remaining=left))
    return found
