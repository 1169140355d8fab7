"""Recovering what was missed since a time: the count first, then the progress."""

from collections.abc import Mapping

from flask import request
from flask.typing import ResponseReturnValue
from msgspec.structs import replace
from werkzeug.datastructures import MultiDict

from dispatcher.base import clock
from dispatcher.base.errors import Conflict, Invalid
from dispatcher.contract import documents
from dispatcher.contract.inputs import NewRecovery
from dispatcher.operations import endpoints, recoveries
from dispatcher.operations.reports import overview
from dispatcher.views import Endpoint
from dispatcher.web.context import services
from dispatcher.web.pages import formats, forms
from dispatcher.web.pages.endpoints import every_endpoint
from dispatcher.web.pages.site import actor, customer_pages, go, show, to

# As many ids as fit in a request line.
_MOST_FOLLOWED = 80


@customer_pages.get("/recover")
def recover() -> ResponseReturnValue:
    chosen = _chosen(request.args)
    actor().require("manage")
    form = MultiDict(request.args)
    if "since" not in form:
        form["since"] = formats.for_input(clock.after(-86400))
    if "include" not in form and "counted" not in form:
        form.setlist("include", ["failed", "skipped"])
    counts, older, wanted, problem = [], 0, None, None
    try:
        wanted = _wanted(form)
        counts = [(each, _count(each, wanted)) for each in chosen]
        older = _count_older(chosen, wanted)
    except Invalid as error:
        problem = error
    return show(
        "pages/recover.html",
        problem.status if problem else 200,
        form=form,
        wanted=wanted,
        problem=problem,
        counts=counts,
        older=older,
        total=sum(count for each, count in counts if each.status != "disabled"),
        endpoints=every_endpoint(),
    )


@customer_pages.post("/recover")
def start_recovery() -> ResponseReturnValue:
    chosen = [
        endpoints.get(services(), actor(), each) for each in dict.fromkeys(request.form.getlist("endpoint"))
    ]
    actor().require("manage")
    wanted = _wanted(request.form)
    if disabled := [each.url for each in chosen if each.status == "disabled"]:
        raise Conflict(f"Nothing was sent: {disabled[0]} has been disabled. Enable it, or count again.")
    started = [recoveries.start(services(), actor(), each.id, wanted).id for each in chosen]
    return go(to("progress", id=started[:_MOST_FOLLOWED]))


@customer_pages.get("/recoveries")
def progress() -> ResponseReturnValue:
    followed = [recoveries.get(services(), actor(), each) for each in request.args.getlist("id")]
    followed = followed or recoveries.running(services(), actor())
    endpoint_ids = [each.endpoint for each in followed if each.endpoint]
    return show(
        "pages/progress.html",
        recoveries=followed,
        endpoints={each.id: each for each in every_endpoint()} if actor().customer else {},
        loads=overview.loads(services(), actor(), endpoint_ids),
    )


def _chosen(given: Mapping[str, str]) -> list[Endpoint]:
    if endpoint_id := given.get("endpoint"):
        return [endpoints.get(services(), actor(), endpoint_id)]
    return every_endpoint()


def _count(endpoint: Endpoint, wanted: NewRecovery) -> int:
    return recoveries.start(services(), actor(), endpoint.id, replace(wanted, dry_run=True)).count


def _count_older(chosen: list[Endpoint], wanted: NewRecovery) -> int:
    """What failed or was skipped before the start, since an outage may be longer than anyone thought."""
    missed = tuple(each for each in wanted.include if each in ("failed", "skipped"))
    if not missed or wanted.since <= clock.EPOCH:
        return 0
    before = replace(wanted, since=clock.EPOCH, until=wanted.since, include=missed)
    return sum(_count(each, before) for each in chosen)


def _wanted(form: MultiDict[str, str]) -> NewRecovery:
    if not (include := form.getlist("include")):
        raise Invalid("needs at least one kind of delivery.", field="include")
    return documents.convert({**forms.past_period(form), "include": include}, NewRecovery)
