"""The inbox page: parse the request, call one operation of the inbox, render."""

from collections.abc import Callable
from typing import Any

import flask
from flask import redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from dispatcher.base import clock
from dispatcher.base.errors import Invalid, Problem
from dispatcher.contract import times
from dispatcher.contract.text import readable
from dispatcher.pagekit import csrf, headers
from dispatcher.receiver.inbox import STATUSES, Inbox, Selection

Authorize = Callable[[], bool | Response]

_PAGE_SIZE = 50
_MAX_SHOWN_BYTES = 256 * 1024
_FILTERS = ("id", "source", "type", "status", "since")
# Not Flask's flash, which would mix these with the host app's messages.
_NOTICE = "webhook_inbox_notice"
# With a referrer, which the CSRFProtect of an app that mounts the page asks for over HTTPS.
_HEADERS = {**headers.protective(referrer="same-origin"), "Cache-Control": "no-store"}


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
        csrf.require_token()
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


def _filters() -> dict[str, str]:
    return {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}


def _selection() -> Selection:
    filters = _filters()
    since = filters.pop("since", None)
    return Selection(**filters, since=times.parse(since, "since") if since else None)


def _done(notice: str, endpoint: str, **values: Any) -> Response:
    session[_NOTICE] = notice
    return redirect(url_for(endpoint, **values), 303)


def _render(name: str, **values: Any) -> str:
    helpers = {
        "csrf": csrf.token(),
        "relative": times.relative,
        "exact": times.exact,
        "rfc3339": clock.rfc3339,
    }
    notice = session.pop(_NOTICE, None)
    return flask.render_template(f"webhook_inbox/{name}.html", notice=notice, **helpers, **values)
