"""The ways into the console: a password, single sign-on, and a link that works once."""

from datetime import timedelta

from flask import Response, g, request, url_for

from dispatcher.common.errors import Forbidden, Invalid, Overloaded, Problem, Throttled, Unauthenticated
from dispatcher.operations.accounts import staff_links, staff_sessions
from dispatcher.web.context import services, shared
from dispatcher.web.pages import protection
from dispatcher.web.pages.site import go, show
from dispatcher.web.staff.console import COOKIE, GUEST_COOKIE, blueprint, browser

_GUEST_LASTS = timedelta(days=365)


@blueprint.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> Response:
    wanted = request.args.get("next", "")
    if request.method != "POST":
        return _onward(wanted) if wanted and _is_signed_in() else _form()
    try:
        protection.require_csrf_token()  # First, since it also limits the form's size.
        email, password = request.form.get("email", ""), request.form.get("password", "")
        return _signed_in(staff_sessions.sign_in(services(), email, password, browser()), wanted)
    except (Forbidden, Overloaded, Throttled, Unauthenticated) as problem:
        return _form(problem)


@blueprint.get("/sign-in/oidc")
def begin_single_sign_on() -> Response:
    """Reached by a link, since the pages' policy lets no form lead to another site."""
    if not services().settings.oidc_issuer:
        return go(url_for(".sign_in"))
    from dispatcher.operations.accounts import single_sign_on

    try:
        return _as_guest(go(single_sign_on.begin(services(), g.guest, request.args.get("next", ""))))
    except Unauthenticated as problem:
        return _form(problem)


@blueprint.get("/sign-in/oidc/callback")
def finish_single_sign_on() -> Response:
    if not services().settings.oidc_issuer:
        return go(url_for(".sign_in"))
    from dispatcher.operations.accounts import single_sign_on

    try:
        return _signed_in(*single_sign_on.finish(services(), g.guest, request.args, browser()))
    except (Forbidden, Unauthenticated) as problem:
        return _form(problem)


@blueprint.route("/sign-in/link", methods=["GET", "POST"])
def use_link() -> Response:
    token, rejection = request.args.get("token", "").strip(), None
    if request.method == "POST":
        try:
            protection.require_csrf_token()
            typed = request.form.get("password", ""), request.form.get("repeated", "")
            return _signed_in(staff_links.use(services(), token, *typed, browser()), "")
        except (Forbidden, Invalid, Unauthenticated) as problem:
            rejection = problem
    if link := staff_links.look_up(services(), token):
        return _as_guest(show("staff/link.html", link=link, problem=rejection))
    return _form(rejection or staff_links.rejection())


@blueprint.post("/sign-out")
def sign_out() -> Response:
    staff_sessions.sign_out(services(), g.session_token)
    return go(url_for("staff.sign_in", done="signed_out"))


def _is_signed_in() -> bool:
    try:
        return bool(shared().staff_auth.authenticate(g.session_token))
    except Unauthenticated:
        return False


def _form(problem: Problem | None = None) -> Response:
    return _as_guest(show("staff/sign_in.html", problem=problem))


def _onward(wanted: str) -> Response:
    is_ours = wanted.startswith("/staff/") and wanted.isprintable()
    return go(request.script_root + wanted if is_ours else url_for("staff.overview"))


def _signed_in(token: str, wanted: str) -> Response:
    return _with_cookie(_onward(wanted), COOKIE, token, staff_sessions.SESSION_LENGTH)


def _as_guest(response: Response) -> Response:
    return _with_cookie(response, GUEST_COOKIE, g.guest, _GUEST_LASTS)


def _with_cookie(response: Response, name: str, value: str, lasts: timedelta) -> Response:
    response.set_cookie(
        name,
        value,
        max_age=lasts,
        path=url_for("staff.overview"),
        secure=protection.is_https(),
        httponly=True,
        samesite="Lax",
    )
    return response
