"""The delivery log, its export, and one delivery."""

from collections.abc import Mapping

from flask import Response, g, request
from msgspec.structs import replace

from dispatcher.common.errors import Invalid
from dispatcher.contract import documents
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.operations.deliveries import attempts, deliveries
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.events import events
from dispatcher.operations.events.lookups import Resolved
from dispatcher.views import Delivery, Page
from dispatcher.web.api import exports
from dispatcher.web.context import services
from dispatcher.web.pages import forms, typed_filters
from dispatcher.web.pages.endpoints import every_endpoint
from dispatcher.web.pages.site import actor, customer_pages, go, show, to

FILTERS = (
    *("endpoint", "status", "type", "within", "since", "until", "event", "reference", "channel", "cause"),
    *("replay", "recovery", "outcome"),
)
_EXPORTED = (
    *("id", "created_at", "customer", "event", "type", "endpoint", "url", "status", "cause", "attempt_count"),
    *("last_attempt_at", "last_status_code", "last_duration_ms", "last_error", "next_attempt_at"),
    *("references", "replay", "state"),
)


@customer_pages.get("/deliveries")
def log() -> Response:
    page: Page[Delivery] = Page([], None)
    problem, waiting, typed = None, None, Resolved()
    try:
        typed = typed_filters.read(request.args)
        query = replace(_query(request.args.get("cursor", "")), with_count=True)
        page = deliveries.list_deliveries(services(), actor(), query, matches=typed.matches)
        if query.status == "failed" and not query.cause:  # During an outage, this list alone looks empty.
            pending = replace(query, status="pending", cursor=None, limit=1)
            waiting = deliveries.list_deliveries(services(), actor(), pending, matches=typed.matches)
    except Invalid as error:
        problem = error
    return show(
        "pages/log.html",
        page=page,
        waiting=waiting,
        problem=problem,
        filters=filters_in(request.args),
        references=typed.references,
        endpoints=every_endpoint() if "customer" in g else [],
        deleted=endpoints.deleted_urls(services(), actor()) if "customer" in g else {},
        types=sorted({each.type for each in page.data}),
        periods=forms.WITHIN,
    )


@customer_pages.get("/deliveries.csv")
def export() -> Response:
    matches, query = typed_filters.read(request.args).matches, replace(_query(), limit=exports.MOST_AT_ONCE)

    def load(cursor: str | None) -> Page[Delivery]:
        return deliveries.list_deliveries(services(), actor(), replace(query, cursor=cursor), matches=matches)

    return exports.as_csv("deliveries", _EXPORTED, load)


@customer_pages.get("/deliveries/<delivery_id>")
def delivery(delivery_id: str) -> Response:
    found = deliveries.get(services(), actor(), delivery_id)
    event = events.get(services(), actor(), found.event)
    verdict = next(each for each in event.verdicts if each.delivery == found.id)
    bodies = {} if event.erased_at else attempts.bodies(services(), actor(), found.id)
    return show(
        "pages/delivery.html",
        delivery=found,
        event=event,
        verdict=verdict,
        bodies=bodies,
        shown_bytes=attempts.SHOWN_BYTES,
        successors=endpoints.successors(services(), actor()) if found.endpoint_deleted else {},
    )


@customer_pages.get("/attempts/<attempt_id>/body.json")
def attempt_body(attempt_id: str) -> Response:
    body = attempts.body(services(), actor(), attempt_id)
    return exports.download(f"{attempt_id}.json", "application/json", body)


@customer_pages.post("/deliveries/<delivery_id>/cancel")
def cancel(delivery_id: str) -> Response:
    deliveries.cancel(services(), actor(), delivery_id, forms.seen())
    return go(to("delivery", delivery_id=delivery_id, done="cancelled"))


def filters_in(given: Mapping[str, str]) -> dict[str, str]:
    """Those that apply, so a start overrides a period."""
    filters = forms.carried(given, *FILTERS)
    if "since" in filters:
        filters.pop("within", None)
    return filters


def _query(cursor: str = "") -> DeliveryQuery:
    exact = {name: text for name, text in filters_in(request.args).items() if name not in typed_filters.NAMES}
    given = forms.filled({**exact, "cursor": cursor}, *exact, "cursor")
    return documents.convert(given, DeliveryQuery)
