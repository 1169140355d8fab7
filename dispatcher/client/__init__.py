"""A typed client for the whole API. docs/python.md is its manual."""

from dispatcher.base.errors import (
    Conflict,
    Forbidden,
    Invalid,
    Malformed,
    Misconfigured,
    NotFound,
    Problem,
    Throttled,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from dispatcher.client.calls import Client

__all__ = [
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "Malformed",
    "Misconfigured",
    "NotFound",
    "Problem",
    "Throttled",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
]
