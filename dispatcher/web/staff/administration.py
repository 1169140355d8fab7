"""The customers, the audit log and the API keys."""

from typing import Any

from flask import request
from flask.typing import ResponseReturnValue

from dispatcher.base.errors import Invalid
from dispatcher.contract import documents
from dispatcher.contract.inputs import AuditQuery, NewKey, PageQuery
from dispatcher.core import audit, customers
from dispatcher.operations.identity import keys
from dispatcher.views import AuditEntry, Page
from dispatcher.web.context import services
from dispatcher.web.pages import forms
from dispatcher.web.pages.site import actor, go, show, to
from dispatcher.web.staff.console import blueprint


@blueprint.get("/customers")
def customer_list() -> ResponseReturnValue:
    query = documents.convert(forms.filled(request.args, "cursor"), PageQuery)
    return show("staff/customers.html", page=customers.list_customers(services(), actor(), query))


@blueprint.get("/audit-log")
def audit_log() -> ResponseReturnValue:
    page: Page[AuditEntry] = Page([], None)
    problem = None
    try:
        given = forms.filled(
            request.args, "customer", "actor", "action", "target", "since", "until", "cursor"
        )
        page = audit.list_entries(services(), actor(), documents.convert(given, AuditQuery))
    except Invalid as error:
        problem = error
    return show("staff/audit_log.html", problem.status if problem else 200, page=page, problem=problem)


@blueprint.route("/keys", methods=["GET", "POST"])
def api_keys() -> ResponseReturnValue:
    actor().require("administer")
    if request.method != "POST":
        return _show_keys()
    try:
        new = documents.convert(forms.filled(request.form, "name", "scope", "customer"), NewKey)
        return _show_keys(token=keys.create(services(), actor(), new)[1])
    except Invalid as problem:
        return _show_keys(problem.status, problem=problem)


@blueprint.post("/keys/<key_id>/revoke")
def revoke_key(key_id: str) -> ResponseReturnValue:
    keys.revoke(services(), actor(), key_id)
    return go(to("api_keys", done="revoked"))


def _show_keys(status: int = 200, **outcome: Any) -> ResponseReturnValue:
    listed = keys.list_keys(services(), actor())
    return show("staff/keys.html", status, keys=listed, **{"token": None, "problem": None, **outcome})
