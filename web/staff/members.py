"""The staff page, for admins, and each member's own account."""

from contextlib import suppress

from flask import Response, g, request

from dispatcher.common.errors import Conflict, Forbidden, Invalid, NotFound, Problem, Throttled
from dispatcher.operations.accounts import keys, staff, staff_links, staff_sessions
from dispatcher.web.context import services
from dispatcher.web.pages import reveals
from dispatcher.web.pages.site import actor, go, show, to
from dispatcher.web.staff.console import blueprint, browser


@blueprint.route("/members", methods=["GET", "POST"])
def member_list() -> Response:
    actor().require("administer")
    if request.method != "POST":
        return _show_members(token=reveals.token_just_made(staff_links.PREFIX))
    token, made = reveals.new_token(staff_links.PREFIX)
    try:
        if "member" in request.form:  # From "New link".
            staff_links.renew_invitation(services(), actor(), _typed("member"), _typed("seen"), token)
        else:
            staff_links.invite(services(), actor(), _typed("email"), _typed("role"), token)
    except (Invalid, Conflict, NotFound) as problem:
        return _show_members(problem)
    return go(to("member_list", made=made))


@blueprint.post("/members/role")
def set_role() -> Response:
    try:
        staff.set_role(services(), actor(), _typed("member"), _typed("new_role"), _typed("seen") or None)
    except (Invalid, Conflict, NotFound) as problem:
        return _show_members(problem)
    is_own = staff.normal_email(_typed("member")) == actor().staff_email
    return go(to("account" if is_own else "member_list", done="role_changed"))


@blueprint.post("/members/remove")
def remove_member() -> Response:
    try:
        with suppress(NotFound):  # Someone was quicker.
            staff.remove(services(), actor(), _typed("member"))
    except (Invalid, Conflict) as problem:
        return _show_members(problem)
    return go(to("member_list", done="member_removed"))


@blueprint.get("/account")
def account() -> Response:
    return _show_account()


@blueprint.post("/account/password")
def change_password() -> Response:
    try:
        typed = _typed("present_password"), _typed("password"), _typed("repeated")
        staff_sessions.change_password(services(), browser(), *typed)
    except (Forbidden, Invalid, Throttled) as problem:
        return _show_account(problem)
    return go(to("account", done="password_changed"))


@blueprint.post("/account/sessions")
def end_other_sessions() -> Response:
    staff_sessions.end_others(services(), g.session_token)
    return go(to("account", done="sessions_ended"))


def _typed(name: str) -> str:
    return request.form.get(name, "")


def _show_members(problem: Problem | None = None, token: str | None = None) -> Response:
    if isinstance(problem, NotFound):
        problem = Conflict("That account has been removed since you opened the page.")
    members = staff.list_accounts(services(), actor())
    return show(
        "staff/members.html",
        members=members,
        why_must_stay=staff.why_must_stay(actor().staff_email, members),
        key_names=keys.names_by_creator(services(), actor()),
        problem=problem,
        invited=token and staff_links.look_up(services(), token),
        url=token and staff_links.url(services().settings, token),
    )


def _show_account(problem: Problem | None = None) -> Response:
    own, sessions = staff_sessions.own_account(services(), g.session_token)
    length = staff_sessions.SESSION_LENGTH
    return show("staff/account.html", account=own, sessions=sessions, session_length=length, problem=problem)
