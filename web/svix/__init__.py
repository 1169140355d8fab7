"""Svix's API, as a second face on the same operations. Importing a module here declares its routes."""

from dispatcher.web.svix import (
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

__all__ = [
    "applications",
    "attempts",
    "blueprint",
    "endpoints",
    "errors",
    "event_types",
    "extras",
    "messages",
    "tasks",
]
