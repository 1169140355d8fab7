"""Pages that explain: the event catalog, and how to verify a signature."""

import msgspec
from flask import Response, request

from dispatcher.operations.catalog import catalog
from dispatcher.web.api.catalog_document import document
from dispatcher.web.context import services
from dispatcher.web.pages import exports
from dispatcher.web.pages.site import actor, customer_pages, show, to


def event_types() -> list[catalog.Summary]:
    return catalog.list_summaries(services(), actor())


@customer_pages.get("/event-types")
def event_catalog() -> Response:
    """A type is named in the query, since a path could not hold every name."""
    if name := request.args.get("type"):
        entry = catalog.get(services(), actor(), name)
        return show("pages/catalog_entry.html", entry=entry, link_to=_link_to)
    return show("pages/catalog.html", types=event_types(), link_to=_link_to)


def _link_to(name: str) -> str:
    return to("event_catalog", type=name)


@customer_pages.get("/event-types.json")
def catalog_document() -> Response:
    described = document(catalog.list_published(services(), actor()), services().settings)
    body = msgspec.json.format(msgspec.json.encode(described))
    return exports.download("webhooks.openapi.json", "application/json", body)


@customer_pages.get("/verifying")
def verifying() -> Response:
    return show("pages/verifying.html")
