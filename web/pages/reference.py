"""Pages that explain: the event catalog, how to verify a signature, and how to read a queue or poll."""

import msgspec
from flask import Response, request

from dispatcher.contract.inputs import MASK
from dispatcher.destinations import kinds
from dispatcher.operations.catalog import catalog
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.endpoints.polling import tokens as poll_tokens
from dispatcher.web.api.catalog_document import document
from dispatcher.web.context import services
from dispatcher.web.pages import exports, forms, reveals
from dispatcher.web.pages.site import actor, customer_pages, go, show, to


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


@customer_pages.route("/endpoints/<endpoint_id>/consume", methods=["GET", "POST"])
def consume(endpoint_id: str) -> Response:
    found = endpoints.get(services(), actor(), endpoint_id)
    if request.method == "POST":
        new_token, made = reveals.new_token(poll_tokens.PREFIX)
        poll_tokens.create(services(), actor(), endpoint_id, new_token, forms.seen())
        return go(to("consume", endpoint_id=endpoint_id, made=made))
    if found.kind == kinds.DEFAULT:
        return show("pages/verifying.html")
    token = reveals.token_just_made(poll_tokens.PREFIX)
    endpoint_url = f"{services().settings.public_url}/v1/endpoints/{found.id}"
    program = None
    if MASK not in found.url.partition("?")[0]:
        program = kinds.consumer(
            found.kind,
            found.url,
            found.credentials or {},
            found.signature,
            endpoint_id=found.id,
            endpoint_url=endpoint_url,
        )
    return show(
        "pages/consume.html",
        endpoint=found,
        token=token if token and any(poll_tokens.holders(services(), [token])) else None,
        has_token=poll_tokens.exists(services(), actor(), endpoint_id),
        program=program,
    )
