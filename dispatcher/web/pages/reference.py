"""Pages that explain: the event catalog, and how to verify a signature."""

from flask.typing import ResponseReturnValue

from dispatcher.contract.inputs import PageQuery
from dispatcher.operations import catalog
from dispatcher.views import EventType
from dispatcher.web.context import services
from dispatcher.web.pages.site import actor, customer_pages, pages_of, show


def event_types() -> list[EventType]:
    return pages_of(
        lambda cursor: catalog.list_types(services(), actor(), PageQuery(limit=250, cursor=cursor))
    )


@customer_pages.get("/event-types")
def event_catalog() -> ResponseReturnValue:
    return show("pages/catalog.html", types=sorted(event_types(), key=lambda each: each.name))


@customer_pages.get("/verifying")
def verifying() -> ResponseReturnValue:
    return show("pages/verifying.html")
