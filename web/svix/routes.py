"""Declares the routes of Svix's API. One declaration authenticates, finds what it names, and renders."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec
from flask import Blueprint, Response, jsonify, request

from dispatcher.common.errors import Malformed, NotFound
from dispatcher.contract import documents
from dispatcher.contract.inputs import MAX_EVENT_BYTES, SYSTEM_CUSTOMER
from dispatcher.engine import svix_notices
from dispatcher.engine.access import Actor, Permission
from dispatcher.operations.accounts import portal_links
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.events import events
from dispatcher.operations.svix import idempotent_responses
from dispatcher.operations.svix.idempotent_responses import StoredResponse
from dispatcher.operations.svix.shapes.inputs import ApplicationIn, ApplicationPatch, EndpointUpdate
from dispatcher.views import Endpoint
from dispatcher.web import admission
from dispatcher.web.api.routes import (
    JsonView,
    Reply,
    Route,
    View,
    bearer_token,
    idempotency_key,
    in_named_environment,
    read_query_and_body,
)
from dispatcher.web.context import call, services, shared

Named = TypeVar("Named", ApplicationIn, EndpointUpdate)

APP = "/app/<app>"
OPERATIONAL = "/operational-webhook"
# A payload of 1 MiB fits, even as an escaped string.
_MAX_BYTES = 2 * MAX_EVENT_BYTES

blueprint = Blueprint("svix", __name__, url_prefix="/api/v1")


def route(
    method: str,
    *paths: str,
    status: int = 200,
    permission: Permission | None = "read",
    max_bytes: int = _MAX_BYTES,
) -> Callable[[View], View]:
    """The view takes `actor`, who sees only the path's application, and any of these that it names.

    `app`, `endpoint` and `message` are what the path names by id or uid; its other names come as text.
    `body` and `query` are read as their annotations. One that takes the idempotency `key` honours it itself.
    A view may set `call().status` to respond with another status than the declared one.
    """

    def register(view: View) -> View:
        for path in paths:
            declared = Route(method, path, view, status, permission, max_bytes)
            name = view.__name__ + "_alias" * (path != paths[0])
            blueprint.add_url_rule(
                path, name, JsonView(partial(_serve, declared)), methods=[method], strict_slashes=False
            )
        return view

    return register


def with_uid(body: Named, name: str) -> Named:
    """For a PUT to a uid. Without it in the body too, the next PUT would find nothing, and make another."""
    if body.uid:
        return body
    return msgspec.structs.replace(body, uid=documents.convert({"uid": name}, ApplicationPatch).uid)


def endpoint_named(actor: Actor, name: str) -> Endpoint:
    found = endpoints.named(services(), actor, name)
    if not is_shown(found):
        raise NotFound("There is no such endpoint.")
    return found


def is_shown(endpoint: Endpoint) -> bool:
    """`_system`'s other endpoints get our notices in our own shapes."""
    return endpoint.customer != SYSTEM_CUSTOMER or svix_notices.CHANNEL in (endpoint.channels or ())


def _serve(route: Route, **names: Any) -> Reply:
    token = bearer_token()
    if token.startswith(f"{portal_links.PREFIX}_"):
        actor = shared().portal_auth.look_up(token).live_actor()
    else:
        actor = shared().api_key_auth.authenticate(token)
    actor = in_named_environment(actor)
    admission.admit(actor, names.get("app"))
    work = partial(_call_view, route, actor, names)
    if route.method == "POST" and "key" not in route.hints and (key := idempotency_key()):
        stored = idempotent_responses.once(
            services(), f"{actor.stored_id(token)} {request.full_path} {key}", work
        )
    else:
        stored = work()
    return stored.status, stored.body


def _call_view(route: Route, actor: Actor, names: dict[str, Any]) -> StoredResponse:
    if "app" in names:
        names["app"] = shared().app_lookup.find(actor, names["app"])
        actor = replace(actor, customer=names["app"].id)
    elif route.path.startswith(OPERATIONAL):
        actor.require_customer(SYSTEM_CUSTOMER)
        actor = replace(actor, customer=SYSTEM_CUSTOMER)
    call().concerns = actor.customer or ""
    if route.permission:
        actor.require(route.permission)
    if "endpoint" in names:
        names["endpoint"] = endpoint_named(actor, names["endpoint"])
    if "message" in names:
        names["message"] = events.named(services(), actor, names["message"])
    names |= read_query_and_body(route, lists=("event_types", "event_types[]"))
    if "key" in route.hints:
        names["key"] = idempotency_key()
    result = route.view(actor, **{name: value for name, value in names.items() if name in route.hints})
    body = b"" if result is None else msgspec.json.encode(result)
    return StoredResponse(call().status or route.status, body, actor.stored_customer(call().concerns))


@blueprint.get("/health", strict_slashes=False)
def health() -> Response:
    shared().require_ready()
    return jsonify(database={"status": "ok"})


@blueprint.get("/health/ping", strict_slashes=False)
def ping() -> Response:
    return Response(status=204)


@blueprint.route("/<path:rest>", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
def anything_else(rest: str) -> Response:
    """Not 404, which a program would take for a missing thing."""
    raise Malformed(
        f"{request.method} /api/v1/{rest[:200]} is not supported by this server.", code="not_supported"
    )
