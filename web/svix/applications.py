"""Applications, which are our customers, and access to their portals."""

from contextlib import suppress
from dataclasses import replace

from dispatcher.common.errors import Conflict, Forbidden, Invalid, NotFound
from dispatcher.contract.inputs import PageQuery
from dispatcher.engine.access import Actor
from dispatcher.operations.accounts import portal_links
from dispatcher.operations.customers import erasures
from dispatcher.operations.svix import applications
from dispatcher.operations.svix.shapes.inputs import (
    ApplicationIn,
    ApplicationPatch,
    ExpiryIn,
    PortalAccessIn,
    without_same_rate,
)
from dispatcher.operations.svix.shapes.queries import ApplicationQuery, Creation
from dispatcher.views import Customer
from dispatcher.web.api.routes import bearer_token
from dispatcher.web.context import call, services, shared
from dispatcher.web.svix.lists import Shown, listed, rate
from dispatcher.web.svix.routes import APP, route, with_uid


@route("GET", "/app")
def list_applications(actor: Actor, query: ApplicationQuery) -> Shown:
    return listed(
        query,
        lambda page: applications.list_applications(services(), actor, PageQuery(**page), query),
        lambda found: map(_shown, found),
        position=lambda each: (each.created_at, actor.stored_id(each.id)),
        default_order="ascending",
    )


@route("POST", "/app", status=201, permission="administer")
def create_application(actor: Actor, query: Creation, body: ApplicationIn) -> Shown:
    made, is_new = _create(actor, body, or_get=bool(query.get_if_exists))
    call().status = 201 if is_new else 200
    call().concerns = made.id
    return _shown(made)


@route("GET", APP, permission="account")
def get_application(actor: Actor, app: Customer) -> Shown:
    return _shown(app)


@route("PUT", "/app/<name>")
def put_application(actor: Actor, name: str, body: ApplicationIn) -> Shown:
    try:
        found = shared().app_lookup.find(actor, name)
    except NotFound:
        if not actor.can("administer") or (applications.APP_ID.fullmatch(name) and name != body.uid):
            raise
        body = with_uid(body, name)
        found, is_new = _create(actor, body, or_get=name == body.uid)
        if is_new:
            call().status = 201
            return _shown(found)
    return patch_application(actor, found, with_uid(body, name) if name == found.uid else body)


@route("PATCH", APP)
def patch_application(actor: Actor, app: Customer, body: ApplicationPatch) -> Shown:
    return _shown(
        applications.revise(
            services(), actor, app.id, lambda now: without_same_rate(body.values(), now.rate_limit)
        )
    )


@route("DELETE", APP, status=204)
def delete_application(actor: Actor, app: Customer) -> None:
    erasures.erase_customer(services(), actor, app.id)


@route("POST", "/auth/app-portal-access/<name>", "/auth/dashboard-access/<name>", permission=None)
def open_portal(actor: Actor, name: str, body: PortalAccessIn) -> Shown:
    if not actor.customer:  # A customer's key is rejected below, after another's application is not found.
        actor.require("link")
    new, actor = body.link(), within(actor, name, body.application)
    link = portal_links.create(services(), actor, call().concerns, new, body.session_id)
    return {"url": link.url, "token": link.url.rpartition("=")[2]}


@route("POST", "/auth/app/<app>/expire-all", status=204, permission="link")
def end_portal_links(actor: Actor, app: Customer, body: ExpiryIn) -> None:
    portal_links.end_all(services(), actor, app.id, after=body.expiry or 0, sessions=body.session_ids)


@route("POST", "/auth/logout", status=204)
def log_out(actor: Actor) -> None:
    if not actor.name.startswith("portal:"):
        raise Forbidden("Only a portal's token can log out. End an API key with `dispatcher keys revoke`.")
    portal_links.end(services(), bearer_token())


def within(actor: Actor, name: str, if_missing: ApplicationIn | None) -> Actor:
    """For a request that may bring its application with it."""
    try:
        found = shared().app_lookup.find(actor, name)
    except NotFound:
        if if_missing is None or actor.customer:
            raise
        if if_missing.uid != name:
            raise Invalid("must be the uid that the path names.", field="application.uid") from None
        found, _ = _create(actor, if_missing, or_get=True)
    call().concerns = found.id
    return replace(actor, customer=found.id)


def _create(actor: Actor, wanted: ApplicationIn, *, or_get: bool) -> tuple[Customer, bool]:
    """With whether it is new. `or_get` takes the one that has its uid, as when a request has just made it."""
    try:
        return applications.create(services(), actor, wanted.values()), True
    except Conflict:
        if or_get:
            with suppress(NotFound):
                return shared().app_lookup.find(actor, wanted.uid or ""), False
        raise


def _shown(customer: Customer) -> Shown:
    return {
        "id": customer.app_id or customer.id,
        "uid": customer.uid if customer.app_id else customer.uid or customer.id,
        "name": customer.name or customer.id,
        "metadata": customer.metadata,
        **rate(customer.rate_limit),
        "createdAt": customer.created_at,
        "updatedAt": customer.updated_at or customer.created_at,
    }
