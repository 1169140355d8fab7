"""Messages, which are our events. A message's `eventId` is its uid, and its tags are its references."""

from collections.abc import Iterator, Sequence

from msgspec import Raw
from opentelemetry.trace import SpanKind

from dispatcher.common import tracing
from dispatcher.common.errors import Conflict, Malformed
from dispatcher.contract.inputs import EventQuery, NewEvent, TestEvent
from dispatcher.engine.access import Actor
from dispatcher.operations.catalog import catalog
from dispatcher.operations.endpoints import test_events
from dispatcher.operations.events import events
from dispatcher.operations.svix import idempotent_responses
from dispatcher.operations.svix.shapes.inputs import ExampleIn, MessageIn, examples_in
from dispatcher.operations.svix.shapes.queries import Content, MessageQuery
from dispatcher.views import Endpoint, Event
from dispatcher.web.context import call, services, shared
from dispatcher.web.svix.applications import within
from dispatcher.web.svix.endpoints import ENDPOINT
from dispatcher.web.svix.lists import Shown, listed
from dispatcher.web.svix.routes import APP, route

MESSAGE = f"{APP}/msg/<message>"
# For how long Svix rejects a second message with the same `eventId`.
_UNIQUE_SECONDS = 86400
_PING = "svix.ping"


@route("POST", "/app/<name>/msg", status=202, permission=None)
def create_message(actor: Actor, name: str, query: Content, body: MessageIn, key: str | None) -> Shown:
    # Apart from the keys of our own API, which last for as long as their events.
    new = body.new(key and f"svix:{key}", services().settings.retention_days)
    if body.application:  # Or a rejected message would leave its application behind.
        new.check()
    actor = within(actor, name, body.application)
    new.customer = call().concerns
    with tracing.span("POST /api/v1/app/{app}/msg", SpanKind.SERVER, call().header("traceparent")):
        return _shown(*_emit(actor, new), query.with_content)


@route("GET", f"{APP}/msg")
def list_messages(actor: Actor, query: MessageQuery) -> Shown:
    return listed(
        query,
        lambda page: events.list_events(
            services(), actor, EventQuery(**page, **query.filters()), types=query.event_types
        ),
        lambda found: shown(actor, [(each.id, None) for each in found], query.with_content),
        position=lambda each: (each.created_at, actor.stored_id(each.id)),
    )


@route("GET", MESSAGE)
def get_message(actor: Actor, message: Event, query: Content) -> Shown:
    return next(shown(actor, [(message.id, None)], query.with_content), None) or _shown(
        message, None, query.with_content
    )


@route("DELETE", f"{MESSAGE}/content", status=204)
def erase_payload(actor: Actor, message: Event) -> None:
    events.erase(services(), actor, message.id)


@route("POST", f"{ENDPOINT}/send-example")
def send_example(actor: Actor, endpoint: Endpoint, body: ExampleIn) -> Shown:
    data = _example(actor, body, endpoint.version) if bytes(body.payload) in (b"", b"null") else body.payload
    sent = test_events.send(
        services(), actor, endpoint.id, TestEvent(type=body.event_type, data=data), id_prefix="msg"
    )
    return _shown(sent, bytes(data), with_content=True)


def shown(
    actor: Actor, wanted: Sequence[tuple[str, str | None]], with_content: bool
) -> Iterator[Shown | None]:
    """Each is an event's id and the label of a shape. It stops early if their payloads are large.

    None stands for an event that has just been removed.
    """
    found = events.read_many(services(), actor, [each for each, _ in wanted], with_data=with_content)
    last = max((index for index, (each, _) in enumerate(wanted) if each in found), default=len(wanted))
    for each, label in wanted[: last + 1]:
        yield _shown(found[each][0], found[each][1].get(label), with_content) if each in found else None


def _emit(actor: Actor, new: NewEvent) -> tuple[Event, bytes | None]:
    """For a duplicate key Svix returns the first message whatever the body. A key lasts 12 hours."""
    try:
        event, is_new = shared().emitter.emit(actor, new, call().correlation_id, "msg")
        if is_new:
            return event, bytes(new.data)
    except Conflict as conflict:
        if conflict.code == "uid_taken" and events.free_uid(
            services(), actor, new.uid or "", _UNIQUE_SECONDS
        ):
            return _emit(actor, new)
        if conflict.field != "idempotency_key":
            raise
    first = events.first_with_key(
        services(), actor, new.idempotency_key or "", idempotent_responses.KEPT_SECONDS
    )
    if first is None:
        return _emit(actor, new)
    return first if actor.can("read") else (first[0], bytes(new.data))


def _example(actor: Actor, wanted: ExampleIn, version: str | None) -> Raw:
    if wanted.event_type == _PING:
        return Raw(b'{"success":true}')
    entry = catalog.entry_at(catalog.get(services(), actor, wanted.event_type), version)
    examples, index = examples_in(entry.schema or Raw()) or [entry.example], wanted.example_index or 0
    if index >= len(examples) or not examples[index]:
        raise Malformed(
            "This event type has no such example. Add one to its schema's `examples`.",
            code="missing_schema" if entry.schema else "invalid_scheme",
        )
    return examples[index]


def _shown(event: Event, data: bytes | None, with_content: bool) -> Shown:
    return {
        "id": event.id,
        "eventId": event.uid,
        "eventType": event.type,
        "payload": _payload(event, data) if with_content else {},
        "channels": event.channels,
        "tags": event.references or None,
        "deliverAt": event.deliver_at,
        "timestamp": event.created_at,
    }


def _payload(event: Event, data: object) -> object:
    """Their SDKs take only an object."""
    if data is None:
        return {"expired": True}
    if not isinstance(data, bytes):  # No key opens it, which must not fail a whole list.
        return {"unreadable": True}
    return (
        Raw(data) if data.lstrip().startswith(b"{") else {"raw" if event.content_type else "data": Raw(data)}
    )
