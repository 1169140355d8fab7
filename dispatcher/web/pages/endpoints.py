"""The endpoints, one endpoint's health, and what can be done to it."""

from flask import request
from flask.typing import ResponseReturnValue

from dispatcher.contract import documents
from dispatcher.contract.inputs import (
    DeliveryQuery,
    EndpointChange,
    EndpointQuery,
    Rotation,
    StatsQuery,
    TestEvent,
)
from dispatcher.operations import endpoint_secrets, endpoint_tests, endpoints, recoveries
from dispatcher.operations.deliveries import list_deliveries
from dispatcher.operations.reports import cleanups, overview, stats
from dispatcher.views import Endpoint, EndpointStats, Traffic
from dispatcher.web.context import services
from dispatcher.web.pages import charts, forms, reference
from dispatcher.web.pages.site import actor, customer_pages, go, show, to


def every_endpoint() -> list[Endpoint]:
    query = EndpointQuery(limit=endpoints.MAX_PER_CUSTOMER)
    return endpoints.list_endpoints(services(), actor(), query).data[::-1]


@customer_pages.get("/")
def home() -> ResponseReturnValue:
    theirs = every_endpoint()
    loads = overview.loads(services(), actor(), [each.id for each in theirs])
    return show(
        "pages/endpoints.html",
        endpoints=theirs,
        loads=loads,
        cleanups=cleanups.list_cleanups(services(), actor()),
    )


@customer_pages.get("/endpoints/<endpoint_id>")
def endpoint(endpoint_id: str) -> ResponseReturnValue:
    measured: list[EndpointStats] = []

    def measure(query: StatsQuery) -> Traffic:
        measured.append(stats.of_endpoint(services(), actor(), endpoint_id, query))
        return measured[-1].attempts

    period, traffic = charts.chosen_period(measure)
    return show(
        "pages/endpoint.html",
        endpoint=endpoints.get(services(), actor(), endpoint_id),
        stats=measured[-1],
        period=period,
        traffic=traffic,
        latest=list_deliveries(services(), actor(), DeliveryQuery(endpoint=endpoint_id, limit=10)).data,
        recoveries=recoveries.running(services(), actor(), endpoint_id),
        types=sorted(each.name for each in reference.event_types()),
    )


@customer_pages.post("/endpoints/<endpoint_id>/status")
def set_status(endpoint_id: str) -> ResponseReturnValue:
    before = endpoints.get(services(), actor(), endpoint_id)
    change = documents.convert(forms.filled(request.form, "status"), EndpointChange)
    after = endpoints.update(services(), actor(), endpoint_id, change)
    done = {"active": "enabled" if before.status == "disabled" else "resumed", "paused": "paused"}
    return go(to("endpoint", endpoint_id=endpoint_id, done=done.get(after.status)))


@customer_pages.post("/endpoints/<endpoint_id>/test")
def send_test(endpoint_id: str) -> ResponseReturnValue:
    test = documents.convert(forms.filled(request.form, "type"), TestEvent)
    event = endpoint_tests.send(services(), actor(), endpoint_id, test)
    return go(to("event", event_id=event.id, done="tested"))


@customer_pages.route("/endpoints/<endpoint_id>/delete", methods=["GET", "POST"])
def delete_endpoint(endpoint_id: str) -> ResponseReturnValue:
    if request.method == "POST":
        endpoints.delete(services(), actor(), endpoint_id)
        return go(to("home", done="deleted"))
    doomed = endpoints.get(services(), actor(), endpoint_id)
    actor().require("manage")
    load = overview.loads(services(), actor(), [endpoint_id])[endpoint_id]
    return show("pages/endpoint_delete.html", endpoint=doomed, load=load)


@customer_pages.route("/endpoints/<endpoint_id>/secret", methods=["GET", "POST"])
def secret(endpoint_id: str) -> ResponseReturnValue:
    """Revealing is a POST, since the audit log records it."""
    found = endpoints.get(services(), actor(), endpoint_id)
    revealed = endpoint_secrets.reveal(services(), actor(), endpoint_id) if request.method == "POST" else None
    return show("pages/secret.html", endpoint=found, secret=revealed and revealed.secret)


@customer_pages.post("/endpoints/<endpoint_id>/rotate-secret")
def rotate_secret(endpoint_id: str) -> ResponseReturnValue:
    rotation = documents.convert(forms.filled(request.form, "overlap"), Rotation)
    endpoint_secrets.rotate(services(), actor(), endpoint_id, rotation)
    return go(to("secret", endpoint_id=endpoint_id, done="rotated"))
