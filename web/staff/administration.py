"""The customers, the audit log and the API keys."""

import re
from collections.abc import Callable
from datetime import datetime

from flask import Response, request

from dispatcher.common import clock
from dispatcher.common.errors import Conflict, Invalid, Problem
from dispatcher.contract import documents
from dispatcher.contract.administration import NewKey
from dispatcher.contract.inputs import AuditQuery, PageQuery
from dispatcher.engine import audit, customers
from dispatcher.operations.accounts import keys
from dispatcher.operations.reports import health
from dispatcher.views import AuditEntry, Page
from dispatcher.web.api import exports
from dispatcher.web.context import services
from dispatcher.web.pages import forms, reveals
from dispatcher.web.pages.site import actor, go, show, to
from dispatcher.web.staff.console import blueprint

_AUDIT_FILTERS = ("customer", "actor", "action", "target", "since", "until")


@blueprint.get("/customers")
def customer_list() -> Response:
    page = customers.list_customers(services(), actor(), forms.list_query(PageQuery))
    checked = health.by_customer(services(), actor(), [each.id for each in page.data])
    return show("staff/customers.html", page=page, checked=checked)


@blueprint.get("/audit-log")
def audit_log() -> Response:
    page: Page[AuditEntry] = Page([], None)
    problem = None
    try:
        page = audit.list_entries(services(), actor(), forms.list_query(AuditQuery, *_AUDIT_FILTERS))
    except Invalid as error:
        problem = error
    filters = forms.carried(request.args, *_AUDIT_FILTERS)
    return show("staff/audit_log.html", page=page, problem=problem, filters=filters)


@blueprint.get("/audit-log.csv")
def audit_csv() -> Response:
    columns = ("id", "created_at", "actor", "action", "customer", "target", "before", "after")
    return exports.as_csv("audit-log", columns, _audit_export())


@blueprint.get("/audit-log.jsonl")
def audit_json_lines() -> Response:
    return exports.as_json_lines("audit-log", _audit_export())


def _audit_export() -> Callable[[str | None], Page[AuditEntry]]:
    given = forms.filled(request.args, *_AUDIT_FILTERS)
    return audit.export(
        services(), actor(), documents.convert({**given, "limit": exports.MOST_AT_ONCE}, AuditQuery)
    )


@blueprint.route("/keys", methods=["GET", "POST"])
def api_keys() -> Response:
    actor().require("administer")
    if request.method != "POST":
        return _show_keys(token=reveals.token_just_made(keys.PREFIX))
    token, made = reveals.new_token(keys.PREFIX)
    try:
        given = forms.filled(request.form, "name", "scope", "customer", "environment")
        new = documents.convert({**given, "expires_at": _expiry(request.form.get("days", ""))}, NewKey)
        keys.create(services(), actor(), new, token)
    except (Invalid, Conflict) as problem:
        return _show_keys(problem)
    return go(to("api_keys", made=made))


@blueprint.post("/keys/<key_id>/revoke")
def revoke_key(key_id: str) -> Response:
    keys.revoke(services(), actor(), key_id)
    return go(to("api_keys", done="revoked"))


def _expiry(days: str) -> datetime | None:
    if days and not re.fullmatch(r"[0-9]{1,4}", days):
        raise Invalid("must be a number of days.", field="expires")
    return clock.after(int(days) * 86400) if days else None


def _show_keys(problem: Problem | None = None, token: str | None = None) -> Response:
    return show(
        "staff/keys.html",
        keys=keys.list_keys(services(), actor()),
        poll_tokens=keys.poll_token_counts(services(), actor()),
        token=token,
        warning=token and keys.warning(services(), actor(), token),
        problem=problem,
    )
