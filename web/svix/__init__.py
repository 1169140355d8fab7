"""Svix's API, served by the same operations as ours. Importing a module here declares its routes."""

from dispatcher.web.svix import (  # noqa: F401
    applications,
    attempts,
    endpoints,
    errors,
    event_types,
    extras,
    messages,
    tasks,
)
from dispatcher.web.svix.routes import blueprint

__all__ = ["blueprint"]
