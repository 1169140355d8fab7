"""The customer's portal: a link becomes a cookie, and the cookie opens that customer's pages alone."""

from typing import Any

from flask import Blueprint, g, make_response, request, url_for
from flask.typing import ResponseReturnValue

from dispatcher.base.errors import NotFound, Unauthenticated
from dispatcher.operations.identity import portal_links
from dispatcher.web.context import services
from dispatcher.web.pages import brand, customer_pages, protection
from dispatcher.web.pages.site import go, to

# Browsers that restrict third-party cookies still keep a partitioned one for a frame. It must be
# Secure, which not every browser accepts over plain HTTP, so an ordinary one goes with it.
_COOKIE, _FRAMED_COOKIE = "dispatcher_portal", "dispatcher_portal_framed"

blueprint = Blueprint("portal", __name__, url_prefix="/portal")
blueprint.register_blueprint(customer_pages, url_prefix="/<customer>")
blueprint.add_url_rule("/brand.css", view_func=brand.stylesheet)


@blueprint.get("/")
def entrance() -> ResponseReturnValue:
    raise portal_links.refusal(request.args.get("refused", ""))


@blueprint.get("/open")
def open_link() -> ResponseReturnValue:
    """Redirects at once, which takes the token out of the address bar and the history."""
    token = request.args.get("token", "").strip()
    try:
        home = to("home", portal_links.authenticate(services(), token).customer)
    except Unauthenticated as refused:  # A link with a stray character still holds a live token.
        return go(url_for(".entrance", refused=refused.code))
    response = make_response(go(home))
    # Sent only under this customer's path, so that two customers' portals in one browser stay apart.
    scope: dict[str, Any] = {"path": home, "httponly": True}
    response.set_cookie(_COOKIE, token, secure=protection.is_https(), samesite="Lax", **scope)
    if services().settings.frame_origins:
        response.set_cookie(_FRAMED_COOKIE, token, samesite="None", partitioned=True, **scope)
    return response


@blueprint.before_request
def _admit() -> None:
    if "customer_id" not in g:
        return
    g.session_token = request.cookies.get(_COOKIE) or request.cookies.get(_FRAMED_COOKIE)
    if not g.session_token:
        raise Unauthenticated(
            "This browser has no open visit to this portal, or it refuses the portal's cookie.",
            code="no_visit",
        )
    visitor = portal_links.authenticate(services(), g.session_token)
    if visitor.customer != g.customer_id:
        raise NotFound("There is nothing at this path.")
    g.actor = visitor
    protection.bind_forms_to(g.session_token)
    protection.require_csrf_token()
