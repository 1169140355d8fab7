"""The inbox page: parse the request, call one operation of the inbox, render."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import flask
from flask import redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import generate_csrf, validate_csrf
from werkzeug import Response
from wtforms import ValidationError

from dispatcher.base import clock
from dispatcher.base.errors import Forbidden, Invalid, Problem
from dispatcher.contract.text import readable
from dispatcher.receiver.inbox import STATUSES, Inbox, Selection, parse_time

Authorize = Callable[[], bool | Response]

_PAGE_SIZE = 50
_MAX_SHOWN_BYTES = 256 * 1024
_FILTERS = ("id", "source", "type", "status", "since")
# Not Flask's flash, which would mix these with the host app's messages.
_NOTICE = "webhook_inbox_notice"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def blueprint(inbox: Inbox, authorize: Authorize) -> flask.Blueprint:
    page = flask.Blueprint(
        "webhook_inbox", __name__, url_prefix="/inbox", template_folder="templates", static_folder="static"
    )

    @page.before_request
    def guard() -> ResponseReturnValue | None:
        verdict = authorize()
        if isinstance(verdict, Response):
            return verdict
        if verdict is not True:
            return flask.Response("You may not see this inbox.\n", 403, mimetype="text/plain")
        if request.method == "POST":
            _check_csrf()
        return None

    @page.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @page.errorhandler(Problem)
    def explain(problem: Problem) -> ResponseReturnValue:
        return _render("problem", problem=problem), problem.status

    @page.get("/")
    def index() -> ResponseReturnValue:
        entries, fault = [], None
        try:
            entries = inbox.entries(_selection(), _PAGE_SIZE + 1, request.args.get("before"))
        except Invalid as problem:
            fault = problem
        backlogs = inbox.backlogs()
        rendered = _render(
            "index",
            entries=entries[:_PAGE_SIZE],
            has_more=len(entries) > _PAGE_SIZE,
            fault=fault,
            filters=_filters(),
            statuses=STATUSES,
            totals={status: sum(b.count for b in backlogs if b.status == status) for status in STATUSES},
            paused_since=inbox.paused_since(),
        )
        return rendered, fault.status if fault else 200

    @page.get("/events/<inbox_id>")
    def show(inbox_id: str) -> str:
        entry = inbox.get(inbox_id)
        is_cut = len(entry.body) > _MAX_SHOWN_BYTES
        return _render("event", entry=entry, body=readable(entry.body[:_MAX_SHOWN_BYTES]), is_cut=is_cut)

    @page.post("/events/<inbox_id>/replay")
    def replay_one(inbox_id: str) -> Response:
        inbox.replay_one(inbox_id)
        return _done("The event will be processed again.", ".show", inbox_id=inbox_id)

    @page.post("/events/<inbox_id>/discard")
    def discard(inbox_id: str) -> Response:
        inbox.discard(inbox_id)
        return _done("The dead letter is discarded.", ".show", inbox_id=inbox_id)

    @page.route("/replay", methods=["GET", "POST"])
    def replay() -> ResponseReturnValue:
        if not _filters():
            raise Invalid("Filter the list first, by status or time, to choose what to replay.")
        if request.method != "POST":
            return _render("replay", count=inbox.count(_selection()), filters=_filters())
        return _done(f"Replayed: {inbox.replay(_selection()):,}.", ".index")

    @page.post("/pause")
    def pause() -> Response:
        inbox.pause()
        return redirect(url_for(".index"), 303)

    @page.post("/resume")
    def resume() -> Response:
        inbox.resume()
        return _done("Processing has resumed.", ".index")

    return page


def _check_csrf() -> None:
    try:
        validate_csrf(request.form.get("csrf_token"))
    except ValidationError:
        raise Forbidden("This form has expired. Go back, reload the page and try again.") from None


def _filters() -> dict[str, str]:
    return {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}


def _selection() -> Selection:
    filters = _filters()
    since = filters.pop("since", None)
    return Selection(**filters, since=parse_time(since, "since") if since else None)


def _done(notice: str, endpoint: str, **values: Any) -> Response:
    session[_NOTICE] = notice
    return redirect(url_for(endpoint, **values), 303)


def _render(name: str, **values: Any) -> str:
    helpers = {"csrf": generate_csrf(), "relative": _relative, "exact": clock.rfc3339}
    notice = session.pop(_NOTICE, None)
    return flask.render_template(f"webhook_inbox/{name}.html", notice=notice, **helpers, **values)


def _relative(moment: datetime) -> str:
    seconds = (clock.now() - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if count := int(abs(seconds) // size):
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "now"
