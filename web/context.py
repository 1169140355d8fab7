"""What every request can reach."""

from collections.abc import Callable
from typing import cast

from flask import current_app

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


def shared() -> Shared:
    return cast(Shared, current_app.extensions["dispatcher"])


def services() -> Services:
    return shared().services
