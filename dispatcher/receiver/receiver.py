"""The receiver as one object for a Flask app: its route, its processor, its page and its metrics."""

import threading
from collections.abc import Iterable

from flask import Blueprint

from dispatcher.common.errors import Misconfigured
from dispatcher.receiver import page
from dispatcher.receiver.metrics import ReceiverMetrics
from dispatcher.receiver.processor import Processor
from dispatcher.receiver.route import Route
from dispatcher.receiver.router import Router
from dispatcher.receiver.settings import shared_settings
from dispatcher.receiver.sources import Source, by_name
from dispatcher.receiver.storage import InboxDatabase


class Receiver:
    """Stores events in `database_url`, else `DATABASE_URL`, else SQLite in the data folder."""

    def __init__(self, sources: Iterable[Source], *, database_url: str | None = None) -> None:
        self._sources = by_name(sources)
        self._settings = shared_settings()
        self._database = InboxDatabase(database_url, self._settings)
        self._metrics = ReceiverMetrics(self._database, self._sources)

    def blueprint(self) -> Blueprint:
        """Receives under `/webhooks`, unless it is registered with another `url_prefix`."""
        public_url = self._settings.configured_public_url
        return Route(self._sources, self._database, self._metrics, public_url).blueprint()

    def inbox_page(self, authorize: page.Authorize) -> Blueprint:
        """The page, under `/inbox`. `authorize()` returns True to admit a request, or a response."""
        return page.blueprint(self._database, self._sources, self._settings.configured_public_url, authorize)

    def process(self, router: Router, *, stop: threading.Event | None = None, burst: bool = False) -> None:
        """Runs handlers until `stop` is set or, with `burst`, until nothing is due."""
        if not isinstance(router, Router):
            raise Misconfigured(f"must be a Router, not {type(router).__name__}.", field="router")
        stopped = (stop or threading.Event()).is_set
        processor = Processor(router, self._database, self._metrics, self._sources, self._settings, stopped)
        processor.run(burst)

    def metrics(self) -> bytes:
        """Prometheus text, with the totals of every process that shares the database."""
        return self._metrics.render()

    def close(self) -> None:
        """Saves the counts that are still in memory and closes the database's connections."""
        self._metrics.flush()
        self._database.close()
