"""The web server of `dispatcher receive`: the route, the inbox page, metrics and health checks."""

import hashlib
import hmac
import math
import os
import threading
import time
from collections.abc import Mapping
from datetime import timedelta

import flask
from werkzeug.middleware.proxy_fix import ProxyFix

from dispatcher.common import tracing
from dispatcher.common.errors import TooSlow, Unavailable
from dispatcher.common.settings import Settings
from dispatcher.db import migrate
from dispatcher.db.database import Database
from dispatcher.db.metrics import CONTENT_TYPE
from dispatcher.db.throttle import Throttle
from dispatcher.receiver import page
from dispatcher.receiver.metrics import ReceiverMetrics
from dispatcher.receiver.route import Route, Watcher
from dispatcher.receiver.sources import Source
from dispatcher.receiver.storage import InboxDatabase
from dispatcher.receiver.tables import sign_in_tries
from dispatcher.serving import server, uploads

_WINDOW, _MOST_TRIES = timedelta(minutes=1), 10
_THROTTLE = Throttle(sign_in_tries, _WINDOW, {("address",): _MOST_TRIES})


def serve(sources: Mapping[str, Source], settings: Settings, watcher: Watcher | None) -> None:
    """Needs a process that was patched for gevent, and tables that are up to date."""
    database = InboxDatabase(None, settings, is_prepared=True)
    listener = server.listen(settings.host, settings.port)
    # SQLite has one writer, so one process batches best.
    workers = 1 if database.is_sqlite and not os.getenv("WEB_CONCURRENCY") else settings.web_processes
    uploads.allow_bodies_of(max(source.max_bytes for source in sources.values()))
    server.run(lambda: _app(sources, settings, database, watcher), listener, workers=workers)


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


class Password:
    """Admits whoever gives the API key, and slows down guessing. Only a wrong key is written down."""

    def __init__(self, key: str | None, database: Database) -> None:
        self._key = key
        self._database = database
        # Or guesses that are sent all at once would be compared before any of them was counted.
        self._one_at_a_time = threading.Lock()
        # By address, until when it must wait for a wrong guess that is not written down, or not yet.
        self._uncounted: dict[str, float] = {}

    def authorize(self) -> bool | flask.Response:
        if not self._key:
            return plain_text("Set DISPATCHER_API_KEY to open the inbox page and the metrics.", 403)
        address, credentials = flask.request.remote_addr or "", flask.request.authorization
        if given := credentials and (credentials.token or credentials.password):
            with self._one_at_a_time:
                # Before the comparison, or the response would still tell a right guess from a wrong one.
                if wait := self._wait(address):
                    return plain_text(
                        f"Too many wrong passwords. Wait {wait} s.", 429, {"Retry-After": str(wait)}
                    )
                if hmac.compare_digest(given.encode(errors="replace"), self._key.encode()):
                    return True
                self._uncounted[address] = time.monotonic() + _WINDOW.total_seconds() / _MOST_TRIES
            _THROTTLE.count(self._database, address=address)
            self._uncounted.pop(address, None)
        challenge = {"WWW-Authenticate": 'Basic realm="Webhook inbox"'}
        return plain_text("Give DISPATCHER_API_KEY as the password, or as a bearer token.", 401, challenge)

    def _wait(self, address: str) -> int:
        uncounted = math.ceil(self._uncounted.get(address, 0) - time.monotonic())
        return max(uncounted, _THROTTLE.wait(self._database, address=address))


def plain_text(text: str, status: int = 200, headers: dict[str, str] | None = None) -> flask.Response:
    return flask.Response(f"{text}\n", status, headers, mimetype="text/plain")
