"""What every request can reach."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import NamedTuple, cast
from wsgiref.types import WSGIEnvironment

from flask import g
from werkzeug import Request
from werkzeug.datastructures import MultiDict

from dispatcher.common import tracing
from dispatcher.contract.environments import LIVE
from dispatcher.db import migrate
from dispatcher.db.group_commit import GroupCommit
from dispatcher.engine.services import Services
from dispatcher.operations.accounts.keys import ApiKeyAuth
from dispatcher.operations.accounts.portal_links import PortalAuth
from dispatcher.operations.accounts.staff_sessions import StaffAuth
from dispatcher.operations.endpoints.polling.long_polls import Polls
from dispatcher.operations.events.emitting import Emitter
from dispatcher.operations.svix.applications import AppLookup


class Shared:
    """One for each process. `gather` lets other requests run for a moment, so that they can share a query."""

    def __init__(self, services: Services, gather: Callable[[], object]) -> None:
        self.services = services
        self.emitter = Emitter(services, gather)
        self.api_key_auth = ApiKeyAuth(services, gather)
        self.portal_auth = PortalAuth(services, gather)
        self.staff_auth = StaffAuth(services, gather)
        self.app_lookup = AppLookup(services, gather)
        self.polls = Polls(services, gather)
        # Shared, so that probes take one connection however many there are, and wait behind no read.
        self._probe = GroupCommit[None, None](self._check_database)

    def require_ready(self) -> None:
        self._probe(None)

    def _check_database(self, probes: list[None]) -> list[None]:
        migrate.require_ready(self.services.database, "sender")
        return probes


class Call:
    """One request, and what has been learnt while serving it.

    The APIs read this, and not Flask's `request` and `g`, so that `front` can serve an emit without Flask.
    """

    def __init__(self, shared: Shared, environ: WSGIEnvironment, endpoint: str | None) -> None:
        self.shared, self.environ, self.endpoint = shared, environ, endpoint
        self.correlation_id = tracing.correlation_id(self.header("X-Request-Id"))
        self.has_waited = False
        # Where it acts, as far as that is known.
        self.environment: str | None = LIVE
        # A view may choose another status than the declared one.
        self.status: int | None = None
        # For Svix's API: the part being read, which its errors name, and whose data the response holds.
        self.place, self.concerns = "path", ""

    def header(self, name: str) -> str:
        return str(self.environ.get(f"HTTP_{name.upper().replace('-', '_')}", ""))

    @cached_property
    def query(self) -> MultiDict[str, str]:
        return Request(self.environ, populate_request=False).args

    def usual_headers(self) -> list[tuple[str, str]]:
        """Every response has these, unless it sets its own."""
        return [
            ("X-Request-Id", self.correlation_id),
            ("X-Content-Type-Options", "nosniff"),
            ("Cache-Control", "no-store"),
        ]


class Failed(NamedTuple):
    call: Call
    error: Exception


# Where an environ holds that, for a request that has failed outside Flask, so that Flask renders its error.
FAILED = "dispatcher.failed"
# Set while a request is served outside Flask.
outside_flask: ContextVar[Call | None] = ContextVar("outside_flask", default=None)


def call() -> Call:
    return outside_flask.get() or cast(Call, g.call)


def shared() -> Shared:
    return call().shared


def services() -> Services:
    return call().shared.services
