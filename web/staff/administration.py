"""The customers, the audit log and the API keys."""

import re
from collections.abc import Callable
from datetime import datetime

from flask import request
from flask.typing import ResponseReturnValue

from dispatcher.common import clock, tokens
from dispatcher.common.errors import Conflict, Invalid, Problem
from dispatcher.contract import documents
from dispatcher.contract.administration import NewKey
from dispatcher.contract.inputs import AuditQuery, PageQuery
from dispatcher.engine import audit, customers
from dispatcher.operations.accounts import keys
from dispatcher.operations.reports import health
from dispatcher.views import AuditEntry, Page
from dispatcher.web.context import services
from dispatcher.web.pages import exports, forms, protection
from dispatcher.web.pages.site import actor, go, show, to
from dispatcher.web.staff.console import blueprint

_AUDIT_FILTERS = ("customer", "actor", "action", "target", "since", "until")


@blueprint.get("/customers")
def customer_list() -> ResponseReturnValue:
    query = documents.convert({**forms.filled(request.args, "cursor"), "with_count": True}, PageQuery)
    page = customers.list_customers(services(), actor(), query)
    checked = health.by_customer(services(), actor(), [each.id for each in page.data])
    return show("staff/customers.html", page=page, checked=checked)


@blueprint.get("/audit-log")
def audit_log() -> ResponseReturnValue:
    page: Page[AuditEntry] = Page([], None)
    problem = None
    try:
        given = forms.filled(request.args, *_AUDIT_FILTERS, "cursor")
        page = audit.list_entries(
            services(), actor(), documents.convert({**given, "with_count": True}, AuditQuery)
        )
    except Invalid as error:
        problem = error
    filters = forms.carried(request.args, *_AUDIT_FILTERS)
    status = problem.status if problem else 200
    return show("staff/audit_log.html", status, page=page, problem=problem, filters=filters)


@blueprint.get("/audit-log.csv")
def audit_csv() -> ResponseReturnValue:
    columns = ("id", "created_at", "actor", "action", "customer", "target", "before", "after")
    return exports.as_csv("audit-log", columns, _audit_export())


@blueprint.get("/audit-log.jsonl")
def audit_json_lines() -> ResponseReturnValue:
    return exports.as_json_lines("audit-log", _audit_export())


def _audit_export() -> Callable[[str | None], Page[AuditEntry]]:
    given = forms.filled(request.args, *_AUDIT_FILTERS)
    return audit.export(
        services(), actor(), documents.convert({**given, "limit": exports.MOST_AT_ONCE}, AuditQuery)
    )


@blueprint.route("/keys", methods=["GET", "POST"])
def api_keys() -> ResponseReturnValue:
    actor().require("administer")
    if request.method != "POST":
        made = protection.glimpsed(request.args.get("made", ""))
        return _show_keys(token=_key_of(made)) if made else _show_keys()
    once = forms.once(request.form) or tokens.new("form")
    try:
        given = forms.filled(request.form, "name", "scope", "customer")
        new = documents.convert({**given, "expires_at": _expiry(request.form.get("days", ""))}, NewKey)
        keys.create(services(), actor(), new, _key_of(once))
    except (Invalid, Conflict) as problem:
        return _show_keys(problem.status, problem=problem)
    return go(to("api_keys", made=protection.glimpse_of(once)))


@blueprint.post("/keys/<key_id>/revoke")
def revoke_key(key_id: str) -> ResponseReturnValue:
    keys.revoke(services(), actor(), key_id)
    return go(to("api_keys", done="revoked"))


def _expiry(days: str) -> datetime | None:
    if days and not re.fullmatch(r"[0-9]{1,4}", days):
        raise Invalid("must be a number of days.", field="expires")
    return clock.after(int(days) * 86400) if days else None


def _key_of(form: str) -> str:
    """A form that is sent twice makes one key, and both answers can show it although it is not stored."""
    return f"{keys.PREFIX}_{protection.session_secret(f'key of {form}')}"


def _show_keys(
    status: int = 200, token: str | None = None, problem: Problem | None = None
) -> ResponseReturnValue:
    listed, warning = keys.list_keys(services(), actor()), token and keys.warning(services(), actor(), token)
    poll_tokens = keys.poll_token_counts(services(), actor())
    return show(
        "staff/keys.html",
        status,
        keys=listed,
        poll_tokens=poll_tokens,
        token=token,
        warning=warning,
        problem=problem,
    )
