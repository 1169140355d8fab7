"""Checks a URL that an operator gives. It is apart from the settings, since the light client needs it."""

from collections.abc import Callable
from urllib.parse import urlsplit


def url(*schemes: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        # The value is never quoted back: it may hold a password.
        remedy = "must be a URL that starts with " + " or ".join(f"{scheme}://" for scheme in schemes)
        try:
            parts = urlsplit(text)
            _ = parts.port
        except ValueError:
            raise ValueError(f"{remedy}, with a valid host and port") from None
        if parts.scheme not in schemes or (parts.scheme.startswith("http") and not parts.hostname):
            raise ValueError(remedy)
        return text

    return parse
