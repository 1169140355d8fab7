"""Pages that explain: the event catalog, and how to verify a signature."""

import threading
from operator import attrgetter

import msgspec
from cachetools import LRUCache, cached
from flask import Response, get_template_attribute
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from dispatcher.contract.inputs import PageQuery
from dispatcher.operations import catalog
from dispatcher.views import EventType
from dispatcher.web.api.catalog_document import document
from dispatcher.web.context import services
from dispatcher.web.pages.site import actor, customer_pages, pages_of, show


def event_types() -> list[EventType]:
    return pages_of(
        lambda cursor: catalog.list_types(
            services(), actor(), PageQuery(limit=250, cursor=cursor), with_archived=False
        )
    )


@cached(LRUCache(2000), key=attrgetter("name", "updated_at", "successor"), lock=threading.Lock())
def _entry(event_type: EventType) -> Markup:
    """Kept, since each takes milliseconds and a catalog may have hundreds. Visitors differ in `successor`."""
    return Markup(get_template_attribute("pages/event_type.html", "entry")(event_type))


@customer_pages.get("/event-types")
def event_catalog() -> ResponseReturnValue:
    return show("pages/catalog.html", types=sorted(event_types(), key=lambda each: each.name), entry=_entry)


@customer_pages.get("/event-types.json")
def catalog_document() -> ResponseReturnValue:
    described = document(catalog.list_published(services(), actor()), services().settings)
    saved = {"Content-Disposition": 'attachment; filename="webhooks.openapi.json"'}
    return Response(
        msgspec.json.format(msgspec.json.encode(described)), headers=saved, mimetype="application/json"
    )


@customer_pages.get("/verifying")
def verifying() -> ResponseReturnValue:
    return show("pages/verifying.html")
