"""Puts the APIs and the pages together."""

from collections.abc import Callable
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from flask import Flask, Response, g, request
from werkzeug.middleware.proxy_fix import ProxyFix

from dispatcher.common import tracing
from dispatcher.engine.services import Services
from dispatcher.web import admission, api, portal, public_catalog, staff, svix
from dispatcher.web.api import reference
from dispatcher.web.context import Shared
from dispatcher.web.pages import protection, rendering


def create_app(services: Services, gather: Callable[[], object] = lambda: None) -> Flask:
    app = Flask(__package__)
    app.extensions["dispatcher"] = Shared(services, gather)
    if proxies := services.settings.trusted_proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=proxies, x_proto=proxies)  # type: ignore[method-assign]
    if prefix := urlsplit(services.settings.public_url).path:
        app.wsgi_app = _under(prefix, app.wsgi_app)  # type: ignore[method-assign, assignment]
    for part in (api, svix, reference, portal, public_catalog, staff):
        app.register_blueprint(part.blueprint)
    admission.install(app)
    rendering.install(app, services.settings)
    protection.install(app, services.encryptor)
    app.register_error_handler(Exception, rendering.render_problem)

    @app.before_request
    def identify() -> None:
        g.correlation_id = tracing.correlation_id(request.headers)

    @app.after_request
    def finish(response: Response) -> Response:
        response.headers["X-Request-Id"] = g.correlation_id
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return app


def _under(prefix: str, app: WSGIApplication) -> WSGIApplication:
    """A proxy strips the public URL's path from requests, and links must put it back."""
    return lambda environ, start_response: app({**environ, "SCRIPT_NAME": prefix}, start_response)
