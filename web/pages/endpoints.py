"""The endpoints, one endpoint's health, and what can be done to it."""

from functools import partial

from flask import Response, request

from dispatcher.common.errors import Conflict
from dispatcher.contract.inputs import (
    SYSTEM_CUSTOMER,
    DeliveryQuery,
    EndpointChange,
    EndpointQuery,
    Rotation,
    StatsQuery,
    TestEvent,
)
from dispatcher.contract.versions import is_later
from dispatcher.operations.catalog import catalog, version_changes
from dispatcher.operations.deliveries import recoveries
from dispatcher.operations.deliveries.deliveries import list_deliveries
from dispatcher.operations.endpoints import endpoints, signing_secrets, test_events
from dispatcher.operations.reports import backlogs, endpoint_warnings, health, overview, stats
from dispatcher.views import Endpoint
from dispatcher.web.context import services
from dispatcher.web.pages import charts, forms, rendering, reveals
from dispatcher.web.pages.site import actor, customer_pages, go, show, to


def every_endpoint() -> list[Endpoint]:
    query = EndpointQuery(limit=endpoints.MAX_PER_CUSTOMER)
    return endpoints.list_endpoints(services(), actor(), query).data[::-1]


@customer_pages.get("/")
def home() -> Response:
    found = every_endpoint()
    listed = [each.id for each in found]
    return show(
        "pages/endpoints.html",
        endpoints=found,
        loads=overview.loads(services(), actor(), listed),
        most=endpoints.MAX_PER_CUSTOMER,
        health=health.by_endpoint(services(), actor(), listed),
        cleanups=backlogs.list_cleanups(services(), actor()),
    )


@customer_pages.get("/endpoints/<endpoint_id>")
def endpoint(endpoint_id: str) -> Response:
    period, traffic = charts.chosen_period(partial(stats.endpoint_traffic, services(), actor(), endpoint_id))
    found, types = (
        endpoints.get(services(), actor(), endpoint_id),
        catalog.list_summaries(services(), actor()),
    )
    # Our own notices have no versions.
    versions = (
        []
        if found.customer == SYSTEM_CUSTOMER
        else version_changes.choices(services(), actor(), found.version)
    )
    return show(
        "pages/endpoint.html",
        endpoint=found,
        warnings=list(endpoint_warnings.warnings(services(), actor(), found, types)),
        stats=stats.of_endpoint(services(), actor(), endpoint_id, StatsQuery()),
        period=period,
        traffic=traffic,
        latest=list_deliveries(services(), actor(), DeliveryQuery(endpoint=endpoint_id, limit=10)).data,
        recoveries=recoveries.running(services(), actor(), endpoint_id),
        types=catalog.at_version(services(), actor(), types, found.version),
        versions=versions,
        has_later_version=any(is_later(each, found.version) for each in versions),
    )


@customer_pages.post("/endpoints/<endpoint_id>/status")
def set_status(endpoint_id: str) -> Response:
    before = endpoints.get(services(), actor(), endpoint_id)
    change = forms.read(EndpointChange, "status")
    after = endpoints.update(services(), actor(), endpoint_id, change, forms.seen())
    done = {"active": "enabled" if before.status == "disabled" else "resumed", "paused": "paused"}
    return go(to("endpoint", endpoint_id=endpoint_id, done=done.get(after.status)))


@customer_pages.post("/endpoints/<endpoint_id>/test")
def send_test(endpoint_id: str) -> Response:
    test = forms.read(TestEvent, "type")
    event = test_events.send(services(), actor(), endpoint_id, test, forms.once())
    return go(to("event", event_id=event.id, done="tested"))


@customer_pages.route("/endpoints/<endpoint_id>/delete", methods=["GET", "POST"])
def delete_endpoint(endpoint_id: str) -> Response:
    if request.method == "POST":
        endpoints.delete(services(), actor(), endpoint_id, forms.seen())
        return go(to("home", done="deleted"))
    found = endpoints.get(services(), actor(), endpoint_id)
    actor().require("manage")
    load = overview.loads(services(), actor(), [endpoint_id])[endpoint_id]
    return show("pages/endpoint_delete.html", endpoint=found, load=load)


@customer_pages.route("/endpoints/<endpoint_id>/secret", methods=["GET", "POST"])
def secret(endpoint_id: str) -> Response:
    """Revealing is a POST, since the audit log records it. It leads to a page that is safe to reload."""
    found = endpoints.get(services(), actor(), endpoint_id)
    subject = f"secret of {found.id} at {found.updated_at}"
    if request.method == "POST":
        signing_secrets.reveal(services(), actor(), endpoint_id)
        return go(to("secret", endpoint_id=endpoint_id, shown=reveals.sign(subject)))
    revealed = None
    if reveals.verify(request.args.get("shown", "")) == subject:
        revealed = signing_secrets.reveal(services(), actor(), endpoint_id, is_recorded=True).secret
    return show("pages/secret.html", endpoint=found, secret=revealed)


@customer_pages.post("/endpoints/<endpoint_id>/rotate-secret")
def rotate_secret(endpoint_id: str) -> Response:
    rotation = forms.read(Rotation, "overlap")
    signing_secrets.rotate(services(), actor(), endpoint_id, rotation, forms.seen())
    return go(to("secret", endpoint_id=endpoint_id, done="rotated"))


@customer_pages.post("/endpoints/<endpoint_id>/expire-secrets")
def expire_secrets(endpoint_id: str) -> Response:
    signing_secrets.expire(services(), actor(), endpoint_id, forms.seen())
    return go(to("secret", endpoint_id=endpoint_id, done="expired"))


@customer_pages.errorhandler(Conflict)
def _show_what_changed(conflict: Conflict) -> Response:
    """A button on an out-of-date page leads to the endpoint as it is now."""
    if conflict.code != "changed" or not (endpoint_id := (request.view_args or {}).get("endpoint_id")):
        return rendering.render_problem(conflict)
    page = next((each for each in ("secret", "version") if each in (request.endpoint or "")), "endpoint")
    return go(to(page, endpoint_id=endpoint_id, done="changed"))
