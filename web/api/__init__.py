"""The HTTP API. Importing a module here declares its routes."""

from . import customers, deliveries, endpoints, events, operations
from .routes import ROUTES, blueprint

__all__ = ["ROUTES", "blueprint", "customers", "deliveries", "endpoints", "events", "operations"]
