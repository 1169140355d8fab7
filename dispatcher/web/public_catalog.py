"""The catalog for anyone to read, as a page and as OpenAPI, if DISPATCHER_PUBLIC_CATALOG is set."""

import threading
from collections.abc import Callable, Hashable

import msgspec
from flask import Blueprint, Response, abort, current_app, render_template, request

from dispatcher.core.access import Actor
from dispatcher.operations import catalog
from dispatcher.views import EventType
from dispatcher.web.api import catalog_document
from dispatcher.web.context import services
from dispatcher.web.pages import looks, protection

_ANYONE = Actor("public", "customer_viewer")

blueprint = Blueprint("public_catalog", __name__, url_prefix="/catalog")


class _Editions:
    """Strangers ask, so each answer is made once for each state of the catalog."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[Hashable, str | bytes]] = {}
        self._lock = threading.Lock()

    def answer(self, name: str, mimetype: str, make: Callable[[list[EventType]], str | bytes]) -> Response:
        edition = catalog.edition(services())
        with self._lock:
            if name not in self._made or self._made[name][0] != edition:
                self._made[name] = edition, make(catalog.list_published(services(), _ANYONE))
            response = Response(self._made[name][1], mimetype=mimetype, headers={"Cache-Control": "no-cache"})
        response.add_etag()
        response.make_conditional(request)
        return response


blueprint.record_once(lambda state: state.app.extensions.update(public_catalog=_Editions()))


@blueprint.before_request
def _require_published() -> None:
    if not services().settings.public_catalog:
        abort(404)


@blueprint.get("/", strict_slashes=False)
def page() -> Response:
    theme = looks.asked().theme

    def render(types: list[EventType]) -> str:
        groups: dict[str, list[EventType]] = {}
        for each in sorted(types, key=lambda each: each.group or ""):
            groups.setdefault(each.group or "", []).append(each)
        return render_template("pages/public_catalog.html", groups=groups, theme=theme)

    response = _editions().answer(f"{theme} page", "text/html", render)
    response.headers.update(protection.page_headers(may_be_framed=True))
    del response.headers["X-Robots-Tag"]
    return response


@blueprint.get("/openapi.json")
def document() -> Response:
    response = _editions().answer(
        "document",
        "application/json",
        lambda types: msgspec.json.encode(catalog_document.document(types, services().settings)),
    )
    response.access_control_allow_origin = "*"  # For a docs site's own script.
    return response


def _editions() -> _Editions:
    editions: _Editions = current_app.extensions["public_catalog"]
    return editions
