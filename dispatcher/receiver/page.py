"""The inbox page: parse the request, call one operation of the inbox, render."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import flask
from flask import redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import generate_csrf
from werkzeug import Response
from werkzeug.routing import BuildError

from dispatcher.common import clock
from dispatcher.common.errors import Conflict, Invalid, Problem
from dispatcher.contract import times
from dispatcher.contract.text import plural, readable
from dispatcher.db.database import Database
from dispatcher.receiver.inbox import STATUSES, Inbox, Selection
from dispatcher.receiver.rejections import RejectionLog
from dispatcher.receiver.sources import Source
from dispatcher.serving import pages

Authorize = Callable[[], bool | Response]

_PAGE_SIZE = 50
_MAX_SHOWN_BYTES = 256 * 1024
_FILTERS = ("id", "source", "type", "status", "since")
# Not Flask's flash, which would mix these with the host app's messages.
_NOTICE = "webhook_inbox_notice"
# With a referrer, which the CSRFProtect of an app that mounts the page asks for over HTTPS.
_HEADERS = {**pages.protective_headers(referrer="same-origin"), "Cache-Control": "no-store"}


def blueprint(
    database: Database, sources: Mapping[str, Source], public_url: str | None, authorize: Authorize
) -> flask.Blueprint:
    inbox = Inbox(database)
    page = flask.Blueprint(
        "webhook_inbox", __name__, url_prefix="/inbox", template_folder="templates", static_folder="static"
    )

    pages.serve_refresh_script(page)

    @page.before_request
    def guard() -> ResponseReturnValue | None:
        decision = authorize()
        if isinstance(decision, Response):
            return decision
        if decision is not True:
            return flask.Response("You may not see this inbox.\n", 403, mimetype="text/plain")
        pages.require_csrf_token()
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
        entries, filter_error = [], None
        try:
            entries = inbox.entries(_selection(), _PAGE_SIZE + 1, request.args.get("before"))
        except Invalid as problem:
            filter_error = problem
        backlogs = inbox.backlogs()
        rendered = _render(
            "index",
            entries=entries[:_PAGE_SIZE],
            has_more=len(entries) > _PAGE_SIZE,
            filter_error=filter_error,
            filters=_filters(),
            statuses=STATUSES,
            totals={status: sum(b.count for b in backlogs if b.status == status) for status in STATUSES},
            paused_since=inbox.paused_since(),
            paused=inbox.paused_sources(),
            served=inbox.served_sources(),
            urls={name: _url_of(source, public_url) for name, source in sources.items()},
            rejections=RejectionLog(database).recent(),
        )
        return rendered, filter_error.status if filter_error else 200

    @page.get("/events/<inbox_id>")
    def show(inbox_id: str) -> str:
        seen, entry = clock.now(), inbox.get(inbox_id)
        return _render(
            "event",
            entry=entry,
            seen=seen.isoformat(),
            body=readable(entry.body[:_MAX_SHOWN_BYTES]),
            is_cut=len(entry.body) > _MAX_SHOWN_BYTES,
            is_paused=inbox.paused_since(entry.source) is not None,
            is_served=entry.source in inbox.served_sources(),
        )

    @page.post("/events/<inbox_id>/replay")
    def replay_one(inbox_id: str) -> Response:
        return _change(inbox.replay_one, inbox_id, "The event will be processed again.")

    @page.post("/events/<inbox_id>/discard")
    def discard(inbox_id: str) -> Response:
        return _change(inbox.discard, inbox_id, "The dead letter is discarded.")

    @page.route("/replay", methods=["GET", "POST"])
    def replay() -> ResponseReturnValue:
        if not _filters():
            raise Invalid("Filter the list first, by status or time, to choose what to replay.")
        seen, counted = _seen(), request.args.get("count", type=int)
        if request.method != "POST" or seen is None or counted is None:
            seen = clock.now()
            count = inbox.count_replayable(_selection(), seen)
            return _render("replay", count=count, seen=seen.isoformat(), filters=_filters())
        replayed = inbox.replay(_selection(), seen, max(0, counted))
        notice = f"Replayed: {replayed:,}." if replayed else "Nothing more was replayed."
        if replayed < counted:
            others = plural(counted - replayed, "event was", "events were")
            notice += f" {others} replayed or processed since the count."
        other_filters = {name: value for name, value in _filters().items() if name != "status"}
        return _done(notice, ".index", **other_filters)

    # These two leave no notice: the page says what is paused, and a refresh keeps that true.
    @page.post("/pause")
    def pause() -> Response:
        if (source := request.args.get("source")) is not None and source not in sources:
            raise Invalid(f"is not a source. They are {', '.join(sources)}.", field="source")
        inbox.pause(source)
        return redirect(url_for(".index"), 303)

    @page.post("/resume")
    def resume() -> Response:
        inbox.resume(request.args.get("source"))
        return redirect(url_for(".index"), 303)

    return page


def _filters() -> dict[str, str]:
    return {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}


def _selection() -> Selection:
    filters = _filters()
    since = filters.pop("since", None)
    return Selection(**filters, since=times.parse(since, "since") if since else None)


def _seen() -> datetime | None:
    """When the form's page was made. The form acts only on what has not changed since."""
    return times.parse(text, "seen") if (text := request.args.get("seen")) else None


def _change(action: Callable[..., None], inbox_id: str, notice: str) -> Response:
    """A conflict leads to the event as it is now, since it may only be a second click."""
    try:
        action(inbox_id, seen=_seen())
    except Conflict as conflict:
        notice = conflict.detail
    return _done(notice, ".show", inbox_id=inbox_id)


def _url_of(source: Source, public_url: str | None) -> str:
    path = f"/webhooks/{source.name}"
    with suppress(BuildError):  # The route may be in another app.
        path = url_for("webhooks.receive", name=source.name).removeprefix(request.script_root)
    return (public_url or request.root_url.removesuffix("/")) + path + "/<tenant>" * source.has_tenants


def _done(notice: str, endpoint: str, **values: Any) -> Response:
    session[_NOTICE] = notice
    return redirect(url_for(endpoint, **values), 303)


def _render(name: str, **values: Any) -> str:
    helpers = {
        "csrf": generate_csrf(),
        "relative": times.relative,
        "exact": times.exact,
        "rfc3339": clock.rfc3339,
        "now": clock.now(),
        "parse_time": datetime.fromisoformat,
    }
    notice = session.pop(_NOTICE, None)
    return flask.render_template(f"webhook_inbox/{name}.html", notice=notice, **helpers, **values)
