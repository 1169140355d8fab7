"""The delivery log, its export, and one delivery."""

import csv
import io
import time
from collections.abc import Iterator, Mapping
from datetime import datetime

from flask import Response, g, request, stream_with_context
from flask.typing import ResponseReturnValue
from msgspec.structs import replace

from dispatcher.base import clock
from dispatcher.base.errors import Invalid
from dispatcher.contract import documents
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.operations import attempts, deliveries, endpoints, events
from dispatcher.views import Delivery, Page
from dispatcher.web.context import services
from dispatcher.web.pages import forms, reference
from dispatcher.web.pages.endpoints import every_endpoint, successors
from dispatcher.web.pages.site import actor, customer_pages, go, show, to

FILTERS = (
    *("endpoint", "status", "type", "within", "since", "until", "event", "reference", "cause"),
    *("replay", "recovery", "outcome"),
)
_EXPORTED = (
    *("id", "created_at", "customer", "event", "type", "endpoint", "url", "status", "cause", "attempt_count"),
    *("last_attempt_at", "last_status_code", "last_duration_ms", "last_error", "next_attempt_at"),
    *("references", "replay"),
)
_MOST_AT_ONCE = 250


@customer_pages.get("/deliveries")
def log() -> ResponseReturnValue:
    page: Page[Delivery] = Page([], None)
    problem = None
    try:
        page = deliveries.list_deliveries(services(), actor(), replace(_query("cursor"), with_count=True))
    except Invalid as error:
        problem = error
    return show(
        "pages/log.html",
        problem.status if problem else 200,
        page=page,
        problem=problem,
        filters=filters_in(request.args),
        endpoints=every_endpoint() if "customer" in g else [],
        deleted=endpoints.deleted_urls(services(), actor()) if "customer" in g else {},
        types=sorted({each.name for each in reference.event_types()} | {each.type for each in page.data}),
        periods=forms.WITHIN,
    )


@customer_pages.get("/deliveries.csv")
def export() -> ResponseReturnValue:
    """Everything that the filters match, read and sent a page at a time."""
    query = replace(_query(), limit=_MOST_AT_ONCE)

    def chunks(page: Page[Delivery]) -> Iterator[str]:
        yield _csv([_EXPORTED])
        while True:
            yield _csv([tuple(_cell(getattr(each, name)) for name in _EXPORTED) for each in page.data])
            if not page.next_cursor:
                return
            time.sleep(0.001)  # Lets other requests have a turn.
            page = deliveries.list_deliveries(services(), actor(), replace(query, cursor=page.next_cursor))

    first = deliveries.list_deliveries(services(), actor(), query)
    headers = {"Content-Disposition": f"attachment; filename=deliveries-{clock.now():%Y-%m-%d}.csv"}
    return Response(stream_with_context(chunks(first)), mimetype="text/csv", headers=headers)


@customer_pages.get("/deliveries/<delivery_id>")
def delivery(delivery_id: str) -> ResponseReturnValue:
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
        successors=successors() if found.endpoint_deleted else {},
    )


@customer_pages.get("/attempts/<attempt_id>/body.json")
def attempt_body(attempt_id: str) -> ResponseReturnValue:
    body = attempts.body(services(), actor(), attempt_id)
    headers = {"Content-Disposition": f"attachment; filename={attempt_id}.json"}
    return Response(body, mimetype="application/json", headers=headers)


@customer_pages.post("/deliveries/<delivery_id>/cancel")
def cancel(delivery_id: str) -> ResponseReturnValue:
    deliveries.cancel(services(), actor(), delivery_id, forms.seen(request.form))
    return go(to("delivery", delivery_id=delivery_id, done="cancelled"))


def filters_in(given: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name in FILTERS if (text := given.get(name, "").strip())}


def _query(*others: str) -> DeliveryQuery:
    return documents.convert(forms.filled(request.args, *FILTERS, *others), DeliveryQuery)


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    value = ", ".join(value) if isinstance(value, list) else value
    text = clock.rfc3339(value) if isinstance(value, datetime) else "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(rows: list[tuple[str, ...]]) -> str:
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(rows)
    return output.getvalue()
