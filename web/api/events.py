from flask import Response, request
from opentelemetry.trace import SpanKind

from dispatcher.common import tracing
from dispatcher.common.errors import Invalid
from dispatcher.contract.inputs import MAX_BATCH_BYTES, EventBatch, EventQuery, NewEvent
from dispatcher.engine.access import Actor
from dispatcher.engine.services import metric_labels
from dispatcher.operations.events import events
from dispatcher.views import AcceptedBatch, Event, EventDetail, Page
from dispatcher.web import admission
from dispatcher.web.api.routes import blueprint, mark_repeat, route
from dispatcher.web.context import call, services, shared


@route("POST", "/v1/events", status=202, permission="emit")
def emit_event(actor: Actor, body: NewEvent, idempotency_key: str | None) -> Event:
    """Emit an event. Repeating an `id` or idempotency key returns the first event, with 200."""
    if idempotency_key and body.idempotency_key not in (None, idempotency_key):
        raise Invalid("differs from the Idempotency-Key header. Send one of them.", field="idempotency_key")
    body.idempotency_key = body.idempotency_key or idempotency_key
    with tracing.span("POST /v1/events", SpanKind.SERVER, call().header("traceparent")):
        accepted = shared().emitter.emit(actor, body, call().correlation_id)
    if not accepted.is_new:
        mark_repeat()
    return accepted.event


@route("POST", "/v1/events/batch", status=202, permission="emit", max_bytes=MAX_BATCH_BYTES)
def emit_batch(actor: Actor, body: EventBatch) -> AcceptedBatch:
    """Emit up to 500 events, all or nothing. A repeated event is not stored again."""
    if call().header("Idempotency-Key") and not all(each.id or each.idempotency_key for each in body.events):
        raise Invalid("cannot cover a batch. Give each event an `idempotency_key`.", field="Idempotency-Key")
    with tracing.span("POST /v1/events/batch", SpanKind.SERVER, call().header("traceparent")):
        return AcceptedBatch(
            [each.event for each in shared().emitter.emit_batch(actor, body.events, call().correlation_id)]
        )


@route("GET", "/v1/events")
def list_events(actor: Actor, query: EventQuery) -> Page[Event]:
    """List events, without their data."""
    return events.list_events(services(), actor, query)


@route("GET", "/v1/events/<event_id>")
def get_event(actor: Actor, event_id: str) -> EventDetail:
    """Get an event, with its data and why each endpoint did or did not get it."""
    return events.get(services(), actor, event_id)


@route("DELETE", "/v1/events/<event_id>/data", status=204)
def erase_event_data(actor: Actor, event_id: str) -> None:
    """Erase an event's payload and the stored responses. The history stays."""
    events.erase(services(), actor, event_id)


@blueprint.after_app_request
def _count_rejection(response: Response) -> Response:
    if (
        response.status_code >= 400
        and request.endpoint in admission.EMITS
        and (environment := call().environment)
    ):
        services().metrics.count("dispatcher_events", result="rejected", **metric_labels(environment))
    return response
