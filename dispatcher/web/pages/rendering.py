"""Sets Jinja up for the pages, and renders their errors."""

from urllib.parse import quote, urlencode

from flask import Flask, g, make_response, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined

from dispatcher.base import clock
from dispatcher.base.errors import Overloaded, TooSlow
from dispatcher.operations.reports import overview
from dispatcher.pagekit import csrf
from dispatcher.web.api import problems
from dispatcher.web.pages import charts, formats, protection
from dispatcher.web.pages.site import show, site, to

# What `?done=` may name. Fixed sentences, so that a crafted link cannot put words on a page.
_NOTICES = {
    "created": "Endpoint added. Reveal its secret to verify our requests, then send it a test event.",
    "saved": "Changes saved. They also apply to deliveries that are already waiting.",
    "paused": "Endpoint paused. Its deliveries wait until you resume it.",
    "resumed": "Endpoint resumed. Waiting deliveries are on their way.",
    "enabled": "Endpoint enabled. Nothing is resent by itself: recover what it missed.",
    "deleted": "Endpoint deleted. Its history stays in the log.",
    "rotated": "Secret rotated.",
    "tested": "Test event queued.",
    "resent": "Queued to be sent again.",
    "cancelled": "Delivery cancelled.",
    "revoked": "Key revoked. It stopped working at once.",
    "signed_out": "You are signed out.",
}


def install(app: Flask) -> None:
    jinja = app.jinja_env
    jinja.undefined = StrictUndefined
    jinja.trim_blocks = jinja.lstrip_blocks = True
    jinja.filters.update(formats.FILTERS)
    jinja.globals.update(
        to=to,
        here=_here,
        site=site,
        now=clock.now,
        settings=app.extensions["dispatcher"].settings,
        csrf_token=csrf.token,
        notice=lambda: _NOTICES.get(request.args.get("done", "")),
        can=lambda permission: g.actor.can(permission),
        chart=charts.plot,
        COUNT_UP_TO=overview.COUNT_UP_TO,
        MOST_LISTED=overview.MOST_LISTED,
    )


def render_problem(error: Exception) -> ResponseReturnValue:
    if site() is None:
        return problems.render(error)
    problem = problems.as_problem(error)
    typed = {} if isinstance(problem, Overloaded | TooSlow) else _typed()  # The form may not have arrived.
    response = make_response(show("pages/problem.html", problem.status, problem=problem, typed=typed))
    if problem.status == 503:
        response.headers["Retry-After"] = "1"
    return response


def _typed() -> dict[str, list[str]]:
    """The endpoint form's text, shown back when it cannot be accepted at all, as after a link expires."""
    is_readable = 0 < (request.content_length or 0) <= protection.LARGEST_FORM
    if not (is_readable and (request.endpoint or "").endswith(("new_endpoint", "edit_endpoint"))):
        return {}
    names = ("url", "description", "event_types", "filter_path", "filter_value", "headers", "rate_limit")
    return {name: texts for name in names if (texts := list(filter(None, request.form.getlist(name))))}


def _here(**changes: str | None) -> str:
    """This page's address with some of its query changed. None removes a name."""
    query = {**request.args.to_dict(flat=False), "done": None, **changes}
    encoded = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return quote(request.script_root + request.path, safe="/:@") + (f"?{encoded}" if encoded else "")
