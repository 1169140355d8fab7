"""The web server of `dispatcher receive`: the route, the inbox page, metrics and health checks."""

import hashlib
import os
from collections.abc import Mapping

import flask
from flask.typing import ResponseReturnValue
from werkzeug.middleware.proxy_fix import ProxyFix

from dispatcher.common import tracing
from dispatcher.common.errors import TooSlow, Unavailable
from dispatcher.common.settings import Settings
from dispatcher.db import metrics, migrate
from dispatcher.receiver import page
from dispatcher.receiver.metrics import ReceiverMetrics
from dispatcher.receiver.password import Password
from dispatcher.receiver.route import Route, Watcher
from dispatcher.receiver.sources import Source
from dispatcher.receiver.storage import InboxDatabase
from dispatcher.serving import server, uploads


class Server:
    """Needs a process that was patched for gevent, and tables that are up to date."""

    def __init__(self, sources: Mapping[str, Source], settings: Settings, watcher: Watcher | None) -> None:
        self._sources = sources
        self._settings = settings
        self._watcher = watcher
        self._database = InboxDatabase(None, settings, is_prepared=True)
        self._password = Password(settings.api_key, self._database)
        self._metrics = ReceiverMetrics(self._database, sources)

    def run(self) -> None:
        listener = server.listen(self._settings.host, self._settings.port)
        # SQLite has one writer, so one process batches best.
        is_alone = self._database.is_sqlite and not os.getenv("WEB_CONCURRENCY")
        workers = 1 if is_alone else self._settings.web_processes
        uploads.allow_bodies_of(max(source.max_bytes for source in self._sources.values()))
        server.run(self._app, listener, workers=workers)

    def _app(self) -> flask.Flask:
        tracing.configure("dispatcher-receiver")
        app = flask.Flask(__name__, static_folder=None)
        if proxies := self._settings.trusted_proxies:
            app.wsgi_app = ProxyFix(app.wsgi_app, x_for=proxies, x_proto=proxies)  # type: ignore[method-assign]
        public_url = self._settings.configured_public_url
        app.config.update(
            # Cookies ignore ports, and the dispatcher's own pages may be on the same host.
            SESSION_COOKIE_NAME="dispatcher_inbox",
            SESSION_COOKIE_SAMESITE="Lax",
            SESSION_COOKIE_SECURE=bool(public_url and public_url.startswith("https:")),
            MAX_CONTENT_LENGTH=64 * 1024,
        )
        route = Route(self._sources, self._database, self._metrics, public_url, self._watcher)
        app.register_blueprint(route.blueprint())
        app.register_blueprint(
            page.blueprint(self._database, self._sources, public_url, self._password.authorize)
        )
        if key := self._settings.api_key:
            app.secret_key = hashlib.sha256(f"inbox page:{key}".encode()).digest()
        app.add_url_rule("/healthz", "health", lambda: _plain("ok"))
        app.add_url_rule("/readyz", "readiness", self._readiness)
        app.add_url_rule("/metrics", "metrics", self._render_metrics)
        for kind in (Unavailable, TooSlow):
            app.register_error_handler(kind, lambda problem: _plain(str(problem), problem.status))
        return app

    def _readiness(self) -> flask.Response:
        migrate.require_ready(self._database, "receiver")
        return _plain("ok")

    def _render_metrics(self) -> ResponseReturnValue:
        if isinstance(rejection := self._password.authorize(), flask.Response):
            return rejection
        return flask.Response(self._metrics.render(), content_type=metrics.CONTENT_TYPE)


def _plain(text: str, status: int = 200) -> flask.Response:
    return flask.Response(f"{text}\n", status, mimetype="text/plain")
