"""An endpoint's payload version: comparing it with another, trying that one, and moving to it."""

from collections.abc import Mapping

from flask import Response, request

from dispatcher.common.errors import Invalid, Problem
from dispatcher.contract import documents
from dispatcher.contract.inputs import EndpointChange, TestEvent
from dispatcher.contract.versions import is_later
from dispatcher.operations.catalog import version_changes
from dispatcher.operations.endpoints import endpoints, test_events
from dispatcher.views import Endpoint
from dispatcher.web.context import services
from dispatcher.web.pages import forms
from dispatcher.web.pages.site import actor, customer_pages, go, show, to

# How an address or a form names the oldest version. No label holds a tilde.
OLDEST = "~oldest"


@customer_pages.get("/endpoints/<endpoint_id>/version")
def version(endpoint_id: str) -> Response:
    """It compares with the version that the query names, or else with the next one."""
    found, offered = _with_choices(endpoint_id)
    wanted = next((each for each in offered if is_later(each, found.version)), found.version)
    try:
        wanted = _chosen(request.args, offered) if request.args.get("version") else wanted
    except Invalid as problem:
        return _show(found, offered, found.version, problem)
    return _show(found, offered, wanted)


@customer_pages.post("/endpoints/<endpoint_id>/version")
def set_version(endpoint_id: str) -> Response:
    found, offered = _with_choices(endpoint_id)
    actor().require("manage")
    try:
        change = EndpointChange(version=_chosen(request.form, offered))
    except Invalid as problem:
        return _show(found, offered, found.version, problem)
    endpoints.update(services(), actor(), endpoint_id, change, forms.seen())
    return go(to("version", endpoint_id=endpoint_id, done="version_changed"))


@customer_pages.post("/endpoints/<endpoint_id>/version/test")
def test_version(endpoint_id: str) -> Response:
    found, offered = _with_choices(endpoint_id)
    actor().require("manage")
    try:
        given = forms.filled(request.form, "type") | {"version": _chosen(request.form, offered)}
        test = documents.convert(given, TestEvent)
        event = test_events.send(services(), actor(), endpoint_id, test, forms.once())
    except Invalid as problem:
        return _show(found, offered, found.version, problem)
    return go(to("event", event_id=event.id, done="tested"))


def _with_choices(endpoint_id: str) -> tuple[Endpoint, list[str]]:
    found = endpoints.get(services(), actor(), endpoint_id)
    return found, version_changes.choices(services(), actor(), found.version)


def _chosen(given: Mapping[str, str], offered: list[str]) -> str | None:
    wanted = None if (text := given.get("version", "")) == OLDEST else text
    version_changes.require_among(offered, wanted)
    return wanted


def _show(
    endpoint: Endpoint, offered: list[str], wanted: str | None, problem: Problem | None = None
) -> Response:
    comparison = None
    if wanted != endpoint.version:
        page = request.args.get("page", 1, int)
        comparison = version_changes.compare(services(), actor(), endpoint, wanted, page)
    return show(
        "pages/version.html",
        endpoint=endpoint,
        versions=offered,
        comparison=comparison,
        oldest=OLDEST,
        most_checked=version_changes.MOST_CHECKED,
        problem=problem,
    )
