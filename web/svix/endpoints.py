"""Endpoints: an application's, and those for operational webhooks, which are `_system`'s."""

import re

from flask import request
from msgspec import UNSET

from dispatcher.common.errors import Conflict, Invalid, NotFound
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, EndpointQuery
from dispatcher.engine.access import Actor
from dispatcher.operations.endpoints import endpoints, signing_secrets
from dispatcher.operations.svix import delivery_log, endpoint_headers
from dispatcher.operations.svix.shapes.inputs import (
    EndpointIn,
    EndpointPatch,
    EndpointUpdate,
    HeadersIn,
    HeadersPatch,
    RotationIn,
)
from dispatcher.operations.svix.shapes.queries import OrderedQuery, Period, Status
from dispatcher.views import Endpoint
from dispatcher.web.context import call, services
from dispatcher.web.svix.lists import Shown, listed, rate
from dispatcher.web.svix.routes import APP, OPERATIONAL, endpoint_named, is_shown, route, with_uid

ENDPOINT = f"{APP}/endpoint/<endpoint>"
_ID = re.compile(r"ep_[0-9A-Za-z]{19,33}")


def _both(rest: str = "") -> list[str]:
    return [f"{owner}/endpoint{rest}" for owner in (APP, OPERATIONAL)]


@route("GET", *_both())
def list_endpoints(actor: Actor, query: OrderedQuery) -> Shown:
    return listed(
        query,
        lambda page: endpoints.list_endpoints(services(), actor, EndpointQuery(**page)),
        lambda found: (shown(each) if is_shown(each) else None for each in found),
    )


@route("POST", *_both(), status=201)
def create_endpoint(actor: Actor, body: EndpointIn) -> Shown:
    return _create(actor, body)


@route("GET", *_both("/<endpoint>"))
def get_endpoint(actor: Actor, endpoint: Endpoint) -> Shown:
    return shown(endpoint)


@route("PUT", *_both("/<name>"))
def put_endpoint(actor: Actor, name: str, body: EndpointUpdate) -> Shown:
    try:
        found = endpoint_named(actor, name)
    except NotFound:
        if _ID.fullmatch(name) and name != body.uid:  # An id is ours to give, so it cannot be made.
            raise
        body = with_uid(body, name)
        try:
            made = _create(actor, body)
        except Conflict as conflict:
            if (conflict.field, body.uid) != ("uid", name):
                raise
            found = endpoint_named(actor, name)  # Another request has just made it.
        else:
            call().status = 201
            return made
    return patch_endpoint(actor, found, with_uid(body, name) if name == found.uid else body)


@route("PATCH", ENDPOINT)
def patch_endpoint(actor: Actor, endpoint: Endpoint, body: EndpointPatch) -> Shown:
    change = body.change(endpoint)
    _check_channels(actor, body)
    if actor.customer == SYSTEM_CUSTOMER:
        change.channels = UNSET
    return shown(endpoints.update(services(), actor, endpoint.id, change))


@route("DELETE", *_both("/<endpoint>"), status=204)
def delete_endpoint(actor: Actor, endpoint: Endpoint) -> None:
    endpoints.delete(services(), actor, endpoint.id)


@route("GET", *_both("/<endpoint>/secret"))
def get_secret(actor: Actor, endpoint: Endpoint) -> Shown:
    return {"key": signing_secrets.reveal(services(), actor, endpoint.id).secret}


@route("POST", *_both("/<endpoint>/secret/rotate"), status=204)
def rotate_secret(actor: Actor, endpoint: Endpoint, body: RotationIn) -> Shown | None:
    """Svix's own server sends no body, but the later 2.x SDKs fail unless they get the new key."""
    rotated = signing_secrets.rotate(services(), actor, endpoint.id, body.rotation())
    if not re.match(r"svix-libs/(?![01]\.)", request.user_agent.string):
        return None
    call().status = 200
    return {"key": rotated.secret}


@route("GET", *_both("/<endpoint>/headers"))
def get_headers(actor: Actor, endpoint: Endpoint) -> Shown:
    found = endpoint_headers.read(services(), actor, endpoint.id).items()
    return {
        "headers": {name: value for name, value in found if value is not None},
        "sensitive": [name for name, value in found if value is None],
    }


@route("PUT", *_both("/<endpoint>/headers"), status=204)
def put_headers(actor: Actor, endpoint: Endpoint, body: HeadersIn) -> None:
    endpoint_headers.change(services(), actor, endpoint.id, body.headers, keep_others=False)


@route("PATCH", f"{ENDPOINT}/headers", status=204)
def patch_headers(actor: Actor, endpoint: Endpoint, body: HeadersPatch) -> None:
    given = dict.fromkeys(body.delete_headers or ()) | body.headers
    endpoint_headers.change(services(), actor, endpoint.id, given, keep_others=True)


@route("GET", f"{ENDPOINT}/stats")
def get_stats(actor: Actor, endpoint: Endpoint, query: Period) -> Shown:
    counts = delivery_log.count(services(), actor, endpoint.id, query)
    return {status.name.lower(): counts[status] for status in Status}


def shown(endpoint: Endpoint) -> Shown:
    return {
        "id": endpoint.id,
        "uid": endpoint.uid,
        "url": endpoint.url,
        "description": endpoint.description,
        "disabled": endpoint.status == "disabled",
        "eventTypes": endpoint.event_types,
        "filterTypes": endpoint.event_types,
        "channels": None if endpoint.customer == SYSTEM_CUSTOMER else endpoint.channels,
        "metadata": endpoint.metadata,
        **rate(endpoint.rate_limit),
        "version": 1,
        "createdAt": endpoint.created_at,
        "updatedAt": endpoint.updated_at,
    }


def _create(actor: Actor, body: EndpointUpdate) -> Shown:
    new = body.new(actor.customer or "")
    _check_channels(actor, body)
    readable = endpoint_headers.readable(new.headers or {})
    return shown(endpoints.create(services(), actor, new, readable=readable)[0])


def _check_channels(actor: Actor, body: EndpointPatch) -> None:
    if actor.customer == SYSTEM_CUSTOMER and body.channels:
        raise Invalid("is not supported for operational webhooks.", field="channels")
