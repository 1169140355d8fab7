from flask import Response, g, make_response, request, url_for
from flask.typing import ResponseReturnValue

from dispatcher.base import tokens
from dispatcher.base.errors import Forbidden, Problem, Throttled, Unauthenticated
from dispatcher.operations.identity import staff_sessions
from dispatcher.web.context import services
from dispatcher.web.pages import protection
from dispatcher.web.pages.site import go, show
from dispatcher.web.staff.console import COOKIE, blueprint


@blueprint.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> ResponseReturnValue:
    """Until it succeeds, the cookie holds a token that opens nothing and only anchors the CSRF token."""
    g.session_token = g.session_token or tokens.new("guest")
    protection.bind_forms_to(g.session_token)
    if request.method != "POST":
        return _form()
    try:
        protection.require_csrf_token()  # First, since it also limits the form's size.
        email, password = request.form.get("email", ""), request.form.get("password", "")
        g.session_token = staff_sessions.sign_in(services(), email, password, request.remote_addr or "")
    except (Forbidden, Throttled, Unauthenticated) as problem:
        return _form(problem)
    wanted = request.args.get("next", "")
    is_ours = wanted.startswith("/staff/") and wanted.isprintable()
    return _with_cookie(go(request.script_root + wanted if is_ours else url_for("staff.overview")))


@blueprint.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    staff_sessions.sign_out(services(), g.session_token)
    return go(url_for("staff.sign_in", done="signed_out"))


def _form(problem: Problem | None = None) -> Response:
    return _with_cookie(show("staff/sign_in.html", problem.status if problem else 200, problem=problem))


def _with_cookie(answer: ResponseReturnValue) -> Response:
    response = make_response(answer)
    response.set_cookie(
        COOKIE,
        g.session_token,
        max_age=staff_sessions.SESSION_LENGTH,
        path=url_for("staff.overview"),
        secure=protection.is_https(),
        httponly=True,
        samesite="Lax",
    )
    return response
