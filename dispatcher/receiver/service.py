"""The receiver on its own: a web server, and processors in processes that a handler may crash."""

import hashlib
import hmac
import os
import signal
import socket
import threading
from collections.abc import Iterable
from functools import partial

import flask
from flask.typing import ResponseReturnValue
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from dispatcher import ids, prometheus, serving, tracing
from dispatcher.errors import Unavailable
from dispatcher.receiver import page, supervisor
from dispatcher.receiver.inbox import Inbox
from dispatcher.receiver.metrics import Metrics
from dispatcher.receiver.processor import Processor
from dispatcher.receiver.route import Route, Watcher
from dispatcher.receiver.router import Router
from dispatcher.receiver.sources import Source, by_name
from dispatcher.receiver.storage import InboxDatabase
from dispatcher.settings import Settings

_SERVICE_NAME = "dispatcher-receiver"
# Threads mostly wait for a commit, which all that are waiting then share.
_THREADS = 64


class Service:
    def __init__(self, sources: Iterable[Source], settings: Settings, watcher: Watcher | None) -> None:
        self._sources = by_name(sources)
        self._settings = settings
        self._watcher = watcher
        self._database = InboxDatabase(None, settings)
        self._database.prepare()
        self._inbox = Inbox(self._database)
        self._metrics = Metrics(self._database, self._inbox, self._sources)

    def run(self, listener: socket.socket, router: Router | None, processors: int) -> int:
        """Serves until a signal, and returns the exit code."""
        with listener:
            server = supervisor.start(partial(self._serve, listener), signal.SIGQUIT)
        work = [partial(self._process, router, ids.new("proc")) for _ in range(processors) if router]
        return supervisor.supervise(server, work)

    def _serve(self, listener: socket.socket) -> None:
        serving.run(
            self._app,
            listener,
            worker_class="gthread",
            workers=self._settings.web_processes,
            threads=_THREADS,
            worker_exit=lambda _server, _worker: self._flush(),
        )

    def _process(self, router: Router, name: str) -> None:
        stop = threading.Event()
        for number in supervisor.STOP_SIGNALS:
            signal.signal(number, lambda *_: stop.set())
        tracing.configure(_SERVICE_NAME)
        # A thread cannot be stopped, so a handler that overruns takes its process with it.
        give_up = partial(os._exit, 1)
        Processor(router, self._database, self._metrics, self._sources, self._settings, name, give_up).run(
            stop
        )
        self._flush()

    def _flush(self) -> None:
        """Forked children skip exit handlers."""
        self._metrics.flush()
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            provider.shutdown()

    def _app(self) -> flask.Flask:
        tracing.configure(_SERVICE_NAME)
        app = flask.Flask(__name__, static_folder=None)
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
        app.register_blueprint(page.blueprint(self._inbox, self._authorize))
        if key := self._settings.api_key:
            app.secret_key = hashlib.sha256(f"inbox page:{key}".encode()).digest()
        app.add_url_rule("/healthz", "health", lambda: _plain("ok"))
        app.add_url_rule("/readyz", "readiness", self._readiness)
        app.add_url_rule("/metrics", "metrics", self._render_metrics)
        app.register_error_handler(Unavailable, lambda problem: _plain(str(problem), 503))
        return app

    def _readiness(self) -> flask.Response:
        self._inbox.paused_since()
        return _plain("ok")

    def _render_metrics(self) -> ResponseReturnValue:
        if isinstance(refusal := self._authorize(), flask.Response):
            return refusal
        return flask.Response(self._metrics.render(), content_type=prometheus.CONTENT_TYPE)

    def _authorize(self) -> bool | flask.Response:
        if not self._settings.api_key:
            return _plain("Set DISPATCHER_API_KEY to open the inbox page and the metrics.", 403)
        credentials = flask.request.authorization
        given = (credentials.token or credentials.password or "") if credentials else ""
        if hmac.compare_digest(given.encode(errors="replace"), self._settings.api_key.encode()):
            return True
        refusal = _plain("Give DISPATCHER_API_KEY as the password, or as a bearer token.", 401)
        refusal.headers["WWW-Authenticate"] = 'Basic realm="Webhook inbox"'
        return refusal


def _plain(text: str, status: int = 200) -> flask.Response:
    return flask.Response(f"{text}\n", status, mimetype="text/plain")
