"""The customer's portal: a link becomes a cookie, and the cookie opens that customer's pages alone."""

from typing import Any

from flask import Blueprint, Response, g, make_response, request, url_for
from flask.typing import ResponseReturnValue

from dispatcher.base.errors import NotFound, Unauthenticated
from dispatcher.core.access import Actor
from dispatcher.operations.identity import portal_links
from dispatcher.web.context import services
from dispatcher.web.pages import brand, customer_pages, looks, protection, zones
from dispatcher.web.pages.site import PORTAL_COOKIES, go, here, to
from dispatcher.web.portal import unsubscribing

# Browsers that restrict third-party cookies still keep a partitioned one for a frame. It must be
# Secure, which not every browser accepts over plain HTTP, so an ordinary one goes with it.
_COOKIE, _FRAMED_COOKIE = PORTAL_COOKIES
# The links of a framed page carry the visit, so that one can be opened in a new tab for this long.
_VISIT, _VISIT_SECONDS = "portal visits", 3600

blueprint = Blueprint("portal", __name__, url_prefix="/portal")
blueprint.register_blueprint(customer_pages, url_prefix="/<customer>")
blueprint.add_url_rule("/brand.css", view_func=brand.stylesheet)
blueprint.add_url_rule("/unsubscribe", view_func=unsubscribing.unsubscribe, methods=["GET", "POST"])


@blueprint.get("/")
def entrance() -> ResponseReturnValue:
    raise portal_links.refusal(request.args.get("refused", ""))


@blueprint.get("/open")
def open_link() -> ResponseReturnValue:
    """Redirects at once, which takes the token out of the address bar and the history."""
    token, look = request.args.get("token", "").strip(), looks.asked()
    try:
        customer = portal_links.authenticate(services(), token).customer
    except Unauthenticated as refused:  # A link with a stray character still holds a live token.
        return go(url_for(".entrance", refused=refused.code, **look.query))
    return _with_cookies(go(to("home", customer, **look.query)), token, to("home", customer), look)


def _with_cookies(answer: ResponseReturnValue, token: str, home: str, look: looks.Look) -> Response:
    response = make_response(answer)
    # Sent only under this customer's path, so that two customers' portals in one browser stay apart.
    scope: dict[str, Any] = {"path": home, "httponly": True}
    # Even the plain look, since the same link may have been opened with another.
    for suffix, value in {"": token, looks.COOKIE_SUFFIX: look.cookie(token)}.items():
        response.set_cookie(_COOKIE + suffix, value, secure=protection.is_https(), samesite="Lax", **scope)
        if services().settings.frame_origins:
            response.set_cookie(_FRAMED_COOKIE + suffix, value, samesite="None", partitioned=True, **scope)
    return response


@blueprint.before_request
def _admit() -> ResponseReturnValue | None:
    if "customer_id" not in g:
        return None
    ordinary, framed = (request.cookies.get(name) for name in (_COOKIE, _FRAMED_COOKIE))
    is_new_tab = request.headers.get("Sec-Fetch-Dest") == "document" or not (ordinary or framed)
    if is_new_tab and request.method == "GET" and (carried := _carried_token()) and carried != ordinary:
        _require_visitor(carried)
        return _with_cookies(go(here(visit=None)), carried, to("home"), looks.Look())
    if not (token := ordinary or framed):
        raise Unauthenticated(
            "This browser has no open visit to this portal, or it refuses the portal's cookie.",
            code="no_visit",
        )
    g.session_token, g.actor = token, _require_visitor(token)
    if not ordinary:  # In another site's frame, whose cookie a new tab does not get.
        g.visit = services().vault.seal(token.encode(), _VISIT)
    # Not to the link: each tab of the product's page makes a new one, and they share one cookie.
    protection.bind_forms_to(f"{g.actor.customer} {g.actor.role} {g.actor.name}")
    protection.require_csrf_token()
    return None


blueprint.before_request(zones.pin_filters)


def _require_visitor(token: str) -> Actor:
    visitor = portal_links.authenticate(services(), token)
    if visitor.customer != g.customer_id:
        raise NotFound("There is nothing at this path.")
    return visitor


def _carried_token() -> str | None:
    sealed = request.args.get("visit")
    token = services().vault.unseal_recent(sealed, _VISIT, _VISIT_SECONDS) if sealed else None
    return token.decode() if token else None
