"""The catalog for anyone to read, as a page and as OpenAPI, if DISPATCHER_PUBLIC_CATALOG is set."""

import threading
from collections.abc import Callable, Hashable

import msgspec
from cachetools import LRUCache
from flask import Blueprint, Response, abort, render_template, request, url_for

from dispatcher.common.errors import Invalid, NotFound
from dispatcher.engine.access import Actor
from dispatcher.operations.catalog import catalog
from dispatcher.web.api import catalog_document
from dispatcher.web.context import services
from dispatcher.web.pages import protection, theme

_ANYONE = Actor("public", "customer_viewer")
_MOST_BYTES = 32 << 20

blueprint = Blueprint("public_catalog", __name__, url_prefix="/catalog")


def _weight(body: bytes) -> int:
    """The cache would reject what is larger than itself, and that is the most costly to make again."""
    return min(len(body), _MOST_BYTES // 2)


_bodies: LRUCache[Hashable, bytes] = LRUCache(_MOST_BYTES, _weight)
_bodies_lock = threading.Lock()


def _cached(name: Hashable, mimetype: str, make: Callable[[], bytes]) -> Response:
    """Makes each body once for each state of the catalog, and one at a time.

    It keeps the guarantee that no request to the pages delays another customer: these need no key, and each
    would otherwise read and convert every schema.
    """
    key = (services(), catalog.edition(services()), name)
    with _bodies_lock:
        if key not in _bodies:
            _bodies[key] = make()
        response = Response(_bodies[key], mimetype=mimetype, headers={"Cache-Control": "no-cache"})
    response.add_etag()
    response.make_conditional(request)
    return response


@blueprint.before_request
def _require_published() -> None:
    if not services().settings.public_catalog:
        abort(404)


@blueprint.get("/", strict_slashes=False)
def page() -> Response:
    """The list of types, or the one that `type` names."""
    chosen, name = theme.PortalTheme(theme.requested().name), request.args.get("type") or None

    def link_to(name: str | None) -> str:
        return url_for(".page", type=name, **chosen.query)

    def render(**values: object) -> bytes:
        return render_template(
            "pages/public_catalog.html", theme=chosen.name, link_to=link_to, **values
        ).encode()

    def make() -> bytes:
        if name:
            return render(entry=catalog.get(services(), _ANYONE, name))
        groups: dict[str, list[catalog.Summary]] = {}
        for each in sorted(catalog.list_summaries(services(), _ANYONE), key=lambda each: each.group or ""):
            groups.setdefault(each.group or "", []).append(each)
        return render(groups=groups)

    try:
        response = _cached((chosen, name), "text/html", make)
    except (NotFound, Invalid):
        response = Response(render(), 404)
    response.headers.update(protection.page_headers(may_be_framed=True))
    del response.headers["X-Robots-Tag"]
    return response


@blueprint.get("/openapi.json")
def document() -> Response:
    def make() -> bytes:
        types = catalog.list_published(services(), _ANYONE)
        return msgspec.json.encode(catalog_document.document(types, services().settings))

    response = _cached("document", "application/json", make)
    response.access_control_allow_origin = "*"  # For a docs site's own script.
    return response
