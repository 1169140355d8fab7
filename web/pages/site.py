"""What a page knows of its request. The portal and the console each set `g.actor` before any view runs."""

from typing import Any, cast
from urllib.parse import quote, urlencode

from flask import Blueprint, Response, current_app, g, make_response, redirect, render_template, request

from dispatcher.common.errors import Problem
from dispatcher.contract.environments import LIVE
from dispatcher.engine import customers, environments
from dispatcher.engine.access import Actor
from dispatcher.web.context import services

PORTAL_COOKIES = ("dispatcher_portal", "dispatcher_portal_framed")

customer_pages = Blueprint("customer", __name__)


@customer_pages.url_value_preprocessor
def _take_customer(_endpoint: str | None, values: dict[str, Any] | None) -> None:
    g.customer_id = (values or {}).pop("customer")


@customer_pages.before_request
def _load_customer() -> None:
    g.customer = customers.get(services(), actor(), g.customer_id)


def load_environment() -> None:
    """The one that the path names, among those that `g.actor` can switch to."""
    g.environments = environments.reachable(services(), g.actor)
    if g.environment_name not in g.environments:
        name, g.environment_name = g.environment_name, LIVE  # So that the page's links lead somewhere.
        raise environments.missing(name)
    g.environment = g.environments[g.environment_name]


def site() -> str | None:
    """By path rather than by route, so that an unknown address gets a page too."""
    first = request.path.split("/")[1] if "/" in request.path else ""
    return first if first in ("portal", "staff") else None


def actor() -> Actor:
    return cast(Actor, g.actor)


def to(page: str, customer: str | None = None, **values: Any) -> str:
    """A page of the current site: the named or current customer's, or else the console's own."""
    values = {
        name: value
        for name, value in {**values, "from": g.get("return_hint")}.items()
        if value not in (None, "")
    }
    name = f"staff.{page}"
    if customer := customer or g.get("customer_id"):
        name, values["customer"] = f"{site()}.customer.{page}", customer
    # Not `url_for`, whose own first parameter takes the name `endpoint` from our queries.
    routes = current_app.create_url_adapter(request)
    assert routes
    current_app.inject_url_defaults(name, values)
    return routes.build(name, values)


def here(**changes: str | None) -> str:
    """This page's address with some of its query changed. None removes a name."""
    query = {**request.args.to_dict(flat=False), "done": None, "from": g.get("return_hint"), **changes}
    encoded = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return quote(request.script_root + request.path, safe="/:@") + (f"?{encoded}" if encoded else "")


def show(template: str, /, problem: Problem | None = None, **values: Any) -> Response:
    """A page that shows a `problem` responds with that problem's status."""
    return Response(render_template(template, problem=problem, **values), problem.status if problem else 200)


def go(url: str) -> Response:
    return make_response(redirect(url, 303))
