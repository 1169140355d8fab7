"""Declares the routes of Svix's API. One declaration authenticates, finds what it names, and renders."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, get_type_hints

import msgspec
from flask import Blueprint, Response, g, jsonify, request

from dispatcher.common.errors import Malformed, NotFound
from dispatcher.contract import documents
from dispatcher.contract.inputs import MAX_EVENT_BYTES, SYSTEM_CUSTOMER, Input
from dispatcher.db import migrate
from dispatcher.engine import svix_notices
from dispatcher.engine.access import Actor, Permission
from dispatcher.operations.accounts import portal_links
from dispatcher.operations.endpoints import endpoints
from dispatcher.operations.events import events
from dispatcher.operations.svix import idempotent_responses
from dispatcher.operations.svix.idempotent_responses import StoredResponse
from dispatcher.operations.svix.shapes.inputs import ApplicationIn, ApplicationPatch, EndpointUpdate
from dispatcher.views import Endpoint
from dispatcher.web.api.routes import bearer_token, idempotency_key, read_body, read_query
from dispatcher.web.context import directory, keyring, services

View = TypeVar("View", bound=Callable[..., Any])
Named = TypeVar("Named", ApplicationIn, EndpointUpdate)

APP = "/app/<app>"
OPERATIONAL = "/operational-webhook"
# A payload of 1 MiB fits, even as an escaped string.
_MAX_BYTES = 2 * MAX_EVENT_BYTES

blueprint = Blueprint("svix", __name__, url_prefix="/api/v1")


@dataclass(frozen=True)
class _Route:
    path: str
    view: Callable[..., Any]
    hints: dict[str, Any]
    status: int
    permission: Permission | None
    max_bytes: int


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
    """

    def register(view: View) -> View:
        for path in paths:
            declared = _Route(path, view, get_type_hints(view), status, permission, max_bytes)
            name = view.__name__ + "_too" * (path != paths[0])
            blueprint.add_url_rule(
                path, name, partial(_serve, declared), methods=[method], strict_slashes=False
            )
        return view

    return register


def answer_with(status: int) -> None:
    g.status = status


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


def _serve(declared: _Route, **names: Any) -> Response:
    token = bearer_token()
    is_link = token.startswith(f"{portal_links.PREFIX}_")
    actor = portal_links.authenticate(services(), token) if is_link else keyring().authenticate(token)
    work = partial(_answer, declared, actor, names)
    if request.method == "POST" and "key" not in declared.hints and (key := idempotency_key()):
        answer = idempotent_responses.once(services(), f"{token} {request.full_path} {key}", work)
    else:
        answer = work()
    return Response(answer.body, answer.status, content_type="application/json")


def _answer(declared: _Route, actor: Actor, names: dict[str, Any]) -> StoredResponse:
    hints = declared.hints
    if "app" in names:
        names["app"] = directory().find(actor, names["app"])
        actor = replace(actor, customer=names["app"].id)
    elif declared.path.startswith(OPERATIONAL):
        actor.require_customer(SYSTEM_CUSTOMER)
        actor = replace(actor, customer=SYSTEM_CUSTOMER)
    g.concerns = actor.customer
    if declared.permission:
        actor.require(declared.permission)
    if "endpoint" in names:
        names["endpoint"] = endpoint_named(actor, names["endpoint"])
    if "message" in names:
        names["message"] = events.named(services(), actor, names["message"])
    if "query" in hints or request.query_string:
        g.place = "query"
        names["query"] = read_query(hints.get("query", Input), lists=("event_types", "event_types[]"))
    if "body" in hints:
        g.place = "body"
        names["body"] = read_body(hints["body"], declared.max_bytes)
    if "key" in hints:
        names["key"] = idempotency_key()
    result = declared.view(actor, **{name: value for name, value in names.items() if name in hints})
    body = b"" if result is None else msgspec.json.encode(result)
    return StoredResponse(g.get("status", declared.status), body, g.concerns)


@blueprint.get("/health", strict_slashes=False)
def health() -> Response:
    migrate.require_ready(services().database, "sender")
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
