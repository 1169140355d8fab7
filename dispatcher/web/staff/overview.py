"""The console's first page, and resending the dead letters that it groups."""

from functools import partial

from flask import request
from flask.typing import ResponseReturnValue
from msgspec.structs import replace

from dispatcher.base import clock
from dispatcher.base.errors import Invalid
from dispatcher.contract import documents
from dispatcher.contract.inputs import DeliveryQuery, NewRecovery
from dispatcher.operations import recoveries
from dispatcher.operations.reports import cleanups, stats
from dispatcher.operations.reports.overview import of_installation
from dispatcher.web.context import services
from dispatcher.web.pages import charts, forms
from dispatcher.web.pages.site import actor, go, show, to
from dispatcher.web.staff.console import blueprint


@blueprint.get("/")
def overview() -> ResponseReturnValue:
    period, traffic = charts.chosen_period(partial(stats.all_traffic, services(), actor()))
    return show(
        "staff/overview.html",
        overview=of_installation(services(), actor()),
        recoveries=recoveries.running(services(), actor()),
        cleanups=cleanups.list_cleanups(services(), actor()),
        period=period,
        traffic=traffic,
    )


@blueprint.route("/dead-letters/<cause>", methods=["GET", "POST"])
def dead_letters(cause: str) -> ResponseReturnValue:
    documents.convert({"cause": cause}, DeliveryQuery)
    try:
        times = {"since": clock.EPOCH, **forms.past_period(request.values)}
        wanted = replace(documents.convert(times, NewRecovery), dry_run=request.method != "POST")
        recovery = recoveries.start_for_cause(services(), actor(), cause, wanted)
    except Invalid as problem:
        return show("staff/dead_letters.html", problem.status, cause=cause, problem=problem)
    if recovery.id:
        return go(to("progress", id=recovery.id))
    return show("staff/dead_letters.html", cause=cause, problem=None, wanted=wanted, count=recovery.count)
