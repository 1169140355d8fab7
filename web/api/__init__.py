"""The HTTP API. Importing a module here declares its routes."""

from dispatcher.web.api import (  # noqa: F401
    customers,
    deliveries,
    endpoints,
    environments,
    event_types,
    events,
    keys,
    operations,
    polling,
    portal_links,
    usage,
)
from dispatcher.web.api.routes import ROUTES, blueprint

__all__ = ["ROUTES", "blueprint"]
