"""Pages that explain: the event catalog, and how to verify a signature."""

from flask import Response, request

from dispatcher.operations.catalog import browsing, catalog
from dispatcher.web.api import exports
from dispatcher.web.api.catalog_document import encoded
from dispatcher.web.context import services
from dispatcher.web.pages.site import actor, customer_pages, here, show, to


def event_types() -> list[catalog.Summary]:
    return catalog.list_summaries(services(), actor())


@customer_pages.get("/event-types")
def event_catalog() -> Response:
    """A type is named in the query, since a path could not hold every name."""
    if name := request.args.get("type"):
        entry = catalog.get(services(), actor(), name)
        return show("pages/catalog_entry.html", entry=entry, link_to=_link_to)
    listing = browsing.browse(services(), actor(), *chosen_page())
    return show("pages/catalog.html", listing=listing, link_to=_link_to, list_at=_list_at)


def chosen_page() -> tuple[str, str, int]:
    """The search, the group and the page's number."""
    return request.args.get("q", ""), request.args.get("group", ""), request.args.get("page", 1, int)


def _list_at(q: str | None = None, group: str | None = None, page: int = 0) -> str:
    return here(q=q, group=group, page=str(page or ""))


def _link_to(name: str) -> str:
    return to("event_catalog", type=name)


@customer_pages.get("/event-types.json")
def catalog_document() -> Response:
    return exports.download("webhooks.openapi.json", "application/json", encoded(actor(), is_indented=True))


@customer_pages.get("/verifying")
def verifying() -> Response:
    return show("pages/verifying.html")
