"""The web server of `dispatcher receive`: the route, the inbox page, metrics and health checks."""

import hashlib
import os
from collections.abc import Mapping

import flask
from werkzeug.middleware.proxy_fix import ProxyFix

from dispatcher.common import tracing
from dispatcher.common.errors import TooSlow, Unavailable
from dispatcher.common.settings import Settings
from dispatcher.db import migrate
from dispatcher.db.metrics import CONTENT_TYPE
from dispatcher.receiver import page
from dispatcher.receiver.metrics import ReceiverMetrics
from dispatcher.receiver.password import Password, plain_text
from dispatcher.receiver.route import Route, Watcher
from dispatcher.receiver.sources import Source
from dispatcher.receiver.storage import InboxDatabase
from dispatcher.serving import server, uploads


def serve(sources: Mapping[str, Source], settings: Settings, watcher: Watcher | None) -> None:
    """Needs a process that was patched for gevent, and tables that are up to date."""
    database = InboxDatabase(None, settings, is_prepared=True)
    listener = server.listen(settings.host, settings.port)
    # SQLite has one writer, so one process batches best.
    workers = 1 if database.is_sqlite and not os.getenv("WEB_CONCURRENCY") else settings.web_processes
    uploads.allow_bodies_of(max(source.max_bytes for source in sources.values()))
    server.run(lambda: _app(sources, settings, database, watcher), listener, workers)


def _app(
    sources: Mapping[str, Source], settings: Settings, database: InboxDatabase, watcher: Watcher | None
) -> flask.Flask:
    tracing.configure("dispatcher-receiver")
    app = flask.Flask(__name__, static_folder=None)
    if proxies := settings.trusted_proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=proxies, x_proto=proxies)  # type: ignore[method-assign]
    public_url = settings.configured_public_url
    app.config.update(
        # Cookies ignore ports, and the dispatcher's own pages may be on the same host.
        SESSION_COOKIE_NAME="dispatcher_inbox",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=bool(public_url and public_url.startswith("https:")),
        MAX_CONTENT_LENGTH=64 * 1024,
    )
    if key := settings.api_key:
        app.secret_key = hashlib.sha256(f"inbox page:{key}".encode()).digest()
    password, metrics = Password(key, database), ReceiverMetrics(database, sources)
    app.register_blueprint(Route(sources, database, metrics, public_url, watcher).blueprint())
    app.register_blueprint(page.blueprint(database, sources, public_url, password.authorize))
    app.add_url_rule("/healthz", "health", lambda: plain_text("ok"))
    for kind in (Unavailable, TooSlow):
        app.register_error_handler(kind, lambda problem: plain_text(str(problem), problem.status))

    @app.get("/readyz")
    def readiness() -> flask.Response:
        migrate.require_ready(database, "receiver")
        return plain_text("ok")

    @app.get("/metrics")
    def render_metrics() -> flask.Response:
        if isinstance(rejection := password.authorize(), flask.Response):
            return rejection
        return flask.Response(metrics.render(), content_type=CONTENT_TYPE)

    return app
