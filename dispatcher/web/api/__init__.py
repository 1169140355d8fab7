"""The HTTP API. Importing a module here declares its routes."""

from dispatcher.web.api import customers, deliveries, endpoints, event_types, events, operations, portal_links
from dispatcher.web.api.routes import ROUTES, blueprint

__all__ = [
    "ROUTES",
    "blueprint",
    "customers",
    "deliveries",
    "endpoints",
    "event_types",
    "events",
    "operations",
    "portal_links",
]
