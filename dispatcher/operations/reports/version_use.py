"""Who is still on each payload version, so that one can be retired. None stands for the oldest."""

from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from dispatcher.contract.inputs import SYSTEM_CUSTOMER, EndpointQuery
from dispatcher.contract.versions import in_order
from dispatcher.db import paging
from dispatcher.db.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.db.tables import customers, endpoints
from dispatcher.db.windows import Search
from dispatcher.engine.access import Actor, own_range, visible
from dispatcher.engine.services import Services
from dispatcher.operations.catalog import catalog
from dispatcher.operations.endpoints.endpoints import view
from dispatcher.views import Endpoint, Page


class VersionUse(NamedTuple):
    version: str | None
    is_in_catalog: bool
    endpoints: int
    # Those who own these endpoints.
    customers: int
    # Customers whose own `version` it is, so that their next endpoint starts with it.
    default_for: int


def list_versions(services: Services, actor: Actor) -> list[VersionUse]:
    """Those in the catalog or in use, oldest first. It is empty if the oldest is the only one."""
    actor.require("audit")
    pinned, chosen = endpoints.c.payload_version, customers.c.version
    counting = select(pinned, func.count(), func.count(endpoints.c.customer_id.distinct()))
    defaults = select(chosen, func.count()).where(visible(actor, customers), chosen.is_not(None))
    with services.database.read() as connection:
        rows = connection.execute(counting.where(*_counted(actor)).group_by(pinned))
        counts = {version: (number, owners) for version, number, owners in rows}
        default_for = dict(connection.execute(defaults.group_by(chosen)).all())
    described = catalog.list_versions(services, actor)
    labels = in_order({*described, *filter(None, counts), *default_for})
    return [
        VersionUse(
            each, each is None or each in described, *counts.get(each, (0, 0)), default_for.get(each, 0)
        )
        for each in ([None, *labels] if labels else [])
    ]


def list_endpoints(services: Services, actor: Actor, query: EndpointQuery) -> Page[Endpoint]:
    """Those that `list_versions` counts for the query's `version`."""
    actor.require("audit")
    key = [endpoints.c.id]
    conditions = [*_counted(actor), endpoints.c.payload_version == query.version]
    search = Search(conditions, key, own_range(actor, key))
    return paging.filtered_page(services.database, EndpointRow, search, query, partial(view, services, actor))


def _counted(actor: Actor) -> list[ColumnElement[bool]]:
    """Our own notices have no versions, so their endpoints would keep the oldest in use for ever."""
    is_for_notices = endpoints.c.customer_id == actor.stored_id(SYSTEM_CUSTOMER)
    return [EXISTING_ENDPOINT, visible(actor, endpoints), ~is_for_notices]
