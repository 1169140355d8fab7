"""Puts the APIs and the pages together."""

from collections.abc import Callable
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from flask import Flask, Response, g, request
from werkzeug.middleware.proxy_fix import ProxyFix

from dispatcher.engine.services import Services
from dispatcher.web import admission, api, manual, portal, public_catalog, staff, svix
from dispatcher.web.api import reference
from dispatcher.web.context import FAILED, Call, Shared, call
from dispatcher.web.pages import environment_paths, protection, rendering


def create_app(services: Services, gather: Callable[[], object] = lambda: None) -> Flask:
    app = Flask(__package__)
    shared = app.extensions["dispatcher"] = Shared(services, gather)

    @app.url_value_preprocessor  # The first hook of a request.
    def begin(endpoint: str | None, _values: object) -> None:
        failed = request.environ.get(FAILED)
        g.call = failed.call if failed else Call(shared, request.environ, endpoint)

    if proxies := services.settings.trusted_proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=proxies, x_proto=proxies)  # type: ignore[method-assign]
    if prefix := urlsplit(services.settings.public_url).path:
        app.wsgi_app = _under(prefix, app.wsgi_app)  # type: ignore[method-assign, assignment]
    for part in (api, svix, reference, manual, portal, public_catalog, staff):
        app.register_blueprint(part.blueprint)
    environment_paths.install(app)
    admission.install(app)
    rendering.install(app, services.settings)
    protection.install(app, services.encryptor)
    app.register_error_handler(Exception, rendering.render_problem)

    @app.after_request
    def finish(response: Response) -> Response:
        for name, value in call().usual_headers():
            response.headers.setdefault(name, value)
        return response

    return app


def _under(prefix: str, app: WSGIApplication) -> WSGIApplication:
    """A proxy strips the public URL's path from requests, and links must put it back."""
    return lambda environ, start_response: app({**environ, "SCRIPT_NAME": prefix}, start_response)
