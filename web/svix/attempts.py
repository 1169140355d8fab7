"""What came of messages at endpoints, and sending one again."""

from collections.abc import Iterator

from dispatcher.contract.inputs import DeliveryQuery, EndpointQuery
from dispatcher.destinations.outcomes import TRANSFORMATION_CANCELLED
from dispatcher.engine.access import Actor
from dispatcher.operations.deliveries import attempts, deliveries
from dispatcher.operations.deliveries.attempts import Logged
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.svix import delivery_log
from dispatcher.operations.svix.shapes.queries import (
    AttemptedQuery,
    AttemptQuery,
    ListQuery,
    MessageAttemptQuery,
    Status,
    Statuses,
)
from dispatcher.views import Delivery, Endpoint, Event, Page
from dispatcher.web.context import services
from dispatcher.web.svix import endpoints as endpoint_routes
from dispatcher.web.svix import messages
from dispatcher.web.svix.endpoints import ENDPOINT
from dispatcher.web.svix.lists import Shown, listed
from dispatcher.web.svix.messages import MESSAGE
from dispatcher.web.svix.routes import APP, endpoint_named, route


@route("GET", f"{APP}/attempt/endpoint/<endpoint>")
def list_attempts_at_endpoint(actor: Actor, endpoint: Endpoint, query: AttemptQuery) -> Shown:
    return _attempts(actor, query, endpoint.id, None)


@route("GET", f"{APP}/attempt/msg/<message>")
def list_attempts_of_message(actor: Actor, message: Event, query: MessageAttemptQuery) -> Shown:
    return _attempts(
        actor, query, query.endpoint_id and endpoint_named(actor, query.endpoint_id).id, message.id
    )


@route("GET", f"{MESSAGE}/attempt/<attempt_id>")
def get_attempt(actor: Actor, message: Event, attempt_id: str, query: Statuses) -> Shown:
    return _shown(
        attempts.get(services(), actor, message.id, attempt_id),
        with_content=True,
        expanded=query.expanded_statuses,
    )


@route("DELETE", f"{MESSAGE}/attempt/<attempt_id>/content", status=204)
def erase_response(actor: Actor, message: Event, attempt_id: str) -> None:
    attempts.erase_response(services(), actor, message.id, attempt_id)


@route("GET", f"{ENDPOINT}/msg")
def list_attempted_messages(actor: Actor, endpoint: Endpoint, query: AttemptedQuery) -> Shown:
    def load(page: Shown) -> Page[Delivery]:
        theirs = DeliveryQuery(endpoint=endpoint.id, **query.filters(), **page)
        return delivery_log.list_deliveries(services(), actor, theirs, query.event_types, query.status)

    def show(found: list[Delivery]) -> Iterator[Shown | None]:
        theirs = messages.shown(actor, [(each.event, each.version) for each in found], query.with_content)
        for delivery, message in zip(found, theirs, strict=False):
            yield message and message | _progress(delivery, query.expanded_statuses)

    return listed(query, load, show)


@route("GET", f"{MESSAGE}/endpoint")
def list_attempted_endpoints(actor: Actor, message: Event, query: ListQuery) -> Shown:
    def load(page: Shown) -> Page[Delivery]:
        theirs = DeliveryQuery(event=message.id, **page)
        return delivery_log.list_deliveries(services(), actor, theirs, types=None, status=None)

    def show(found: list[Delivery]) -> Iterator[Shown | None]:
        theirs = endpoints.list_endpoints(
            services(), actor, EndpointQuery(limit=endpoints.MAX_PER_CUSTOMER)
        ).data
        by_id = {each.id: endpoint_routes.shown(each) for each in theirs}
        for each in found:
            yield by_id[each.endpoint] | _progress(each, expanded=False) if each.endpoint in by_id else None

    return listed(query, load, show, default_order="ascending")


@route("POST", f"{MESSAGE}/endpoint/<endpoint>/resend", status=202)
def resend(actor: Actor, message: Event, endpoint: Endpoint) -> Shown:
    deliveries.send_to(services(), actor, message.id, endpoint.id)
    return {}


def _attempts(actor: Actor, query: AttemptQuery, endpoint_id: str | None, event_id: str | None) -> Shown:
    def load(page: Shown) -> Page[Logged]:
        theirs = DeliveryQuery(
            endpoint=endpoint_id, event=event_id, reference=query.tag, channel=query.channel, **page
        )
        return delivery_log.list_attempts(services(), actor, theirs, query)

    def show(found: list[Logged]) -> Iterator[Shown]:
        made = (_shown(each, query.with_content, query.expanded_statuses) for each in found)
        if not query.with_msg:
            return made
        theirs = messages.shown(actor, [(each.event, each.version) for each in found], query.with_content)
        return (attempt | {"msg": message} for attempt, message in zip(made, theirs, strict=False))

    return listed(query, load, show, position=lambda each: (each.delivery, each.attempt.id))


def _progress(delivery: Delivery, expanded: bool) -> Shown:
    """Older SDKs know no `canceled`."""
    status = delivery_log.status_of(delivery.status, delivery.attempt_count > 0)
    status = Status.FAIL if status is Status.CANCELED and not expanded else status
    return {"status": status, "statusText": status.name.lower(), "nextAttempt": delivery.next_attempt_at}


def _shown(logged: Logged, with_content: bool, expanded: bool) -> Shown:
    attempt = logged.attempt
    status = Status.FAIL if attempt.error_code else Status.SUCCESS
    if attempt.error_code == TRANSFORMATION_CANCELLED:
        status = Status.CANCELED if expanded else Status.SUCCESS
    body = "EXPUNGED" if attempt.response_headers is None else attempt.response_body or ""
    return {
        "id": attempt.id,
        "msgId": logged.event,
        "endpointId": logged.endpoint,
        "url": attempt.url,
        "response": (body if attempt.status_code else attempt.error or "") if with_content else "{}",
        "responseStatusCode": attempt.status_code or 0,
        "responseDurationMs": attempt.duration_ms,
        "status": status,
        "statusText": status.name.lower(),
        "triggerType": int(attempt.trigger in ("resend", "recover")),
        "timestamp": attempt.created_at,
    }
