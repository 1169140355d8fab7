"""Adding, changing and deleting environments."""

from flask import Response, g, request

from dispatcher.common.errors import Conflict, Invalid, Problem
from dispatcher.contract import documents
from dispatcher.contract.environments import EnvironmentChange
from dispatcher.operations.installation import environments
from dispatcher.views import Environment
from dispatcher.web.context import services
from dispatcher.web.pages import forms
from dispatcher.web.pages.site import actor, go, show, to
from dispatcher.web.staff.console import blueprint


@blueprint.route("/environments", methods=["GET", "POST"])
def environment_list() -> Response:
    actor().require("administer")
    if request.method != "POST":
        return _show()
    name = request.form.get("name", "").strip()
    try:
        if name not in g.environments:  # So a form that is sent twice resets no setting.
            environments.put(services(), actor(), name, EnvironmentChange())
    except (Invalid, Conflict) as problem:
        return _show(problem)
    return go(to("environment_list"))


@blueprint.post("/environments/settings")
def set_environment() -> Response:
    actor().require("administer")
    name, days = request.form.get("name", ""), forms.number(request.form.get("retention_days", ""))
    try:
        given = {"retention_days": days or None, "alerts": "alerts" in request.form}
        change, now = documents.convert(given, EnvironmentChange), g.environments.get(name)
        if not now or _shown(now) not in (request.form.get("seen"), _shown(change)):
            raise Conflict("It has been changed or deleted since you opened the page, so nothing was saved.")
        environments.put(services(), actor(), name, change)
    except (Invalid, Conflict) as problem:
        return _show(problem)
    return go(to("environment_list", done="settings_saved"))


@blueprint.post("/environments/delete")
def delete_environment() -> Response:
    actor().require("administer")
    name = request.form.get("name", "")
    if request.form.get("confirmation", "").strip() != name:
        return _show(Invalid(f"Type `{name[:32]}` to delete that environment. Nothing was deleted."))
    if name in g.environments:  # Or else the form was sent twice.
        environments.delete(services(), actor(), name)
    return go(to("environment_list"))


def _show(problem: Problem | None = None) -> Response:
    return show("staff/environments.html", problem=problem, shown=_shown)


def _shown(settings: Environment | EnvironmentChange) -> str:
    return f"{settings.retention_days} {settings.alerts}"
