"""The console's first page, and resending or dismissing the dead letters that it groups."""

from functools import partial

from flask import Response, request

from dispatcher.common.errors import Invalid
from dispatcher.contract import documents
from dispatcher.contract.inputs import DeliveryQuery
from dispatcher.operations.deliveries import recoveries, selections
from dispatcher.operations.deliveries.selections import Selection, Share
from dispatcher.operations.reports import backlogs, stats
from dispatcher.operations.reports.overview import of_installation
from dispatcher.web.context import services
from dispatcher.web.pages import charts, forms
from dispatcher.web.pages.resending import confirm
from dispatcher.web.pages.site import actor, show
from dispatcher.web.staff.console import blueprint


@blueprint.get("/")
def overview() -> Response:
    period, traffic = charts.chosen_period(partial(stats.all_traffic, services(), actor()))
    return show(
        "staff/overview.html",
        overview=of_installation(services(), actor()),
        recoveries=recoveries.running(services(), actor()),
        cleanups=backlogs.list_cleanups(services(), actor()),
        period=period,
        traffic=traffic,
    )


@blueprint.route("/dead-letters/<cause>", methods=["GET", "POST"])
def dead_letters(cause: str) -> Response:
    if confirmed := confirm():
        return confirmed
    dismiss, counted, shares, problem = "dismiss" in request.values, None, list[Share](), None
    filters = documents.convert({"cause": cause}, DeliveryQuery)
    try:
        filters = documents.convert(
            {"cause": filters.cause, **forms.past_period(request.values)}, DeliveryQuery
        )
        selection = Selection(include=("failed",), filters=filters, dismiss=dismiss)
        counted, shares = selections.count(services(), actor(), selection)
    except Invalid as error:
        problem = error
    return show(
        "staff/dead_letters.html",
        cause=cause,
        dismiss=dismiss,
        counted=counted,
        shares=shares,
        problem=problem,
    )
