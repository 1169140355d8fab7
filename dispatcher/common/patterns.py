"""Event type patterns, for endpoints' subscriptions and the receiver's handlers."""

import difflib
from collections.abc import Iterable


def matches(pattern: str, event_type: str) -> bool:
    """A last `*` matches any rest, so `invoice.*` matches `invoice.line.added`."""
    return event_type.startswith(pattern[:-1]) if pattern.endswith("*") else event_type == pattern


def subscribed(patterns: Iterable[str] | None, event_type: str) -> bool:
    """No list at all means every type; an empty one means none."""
    return patterns is None or any(matches(pattern, event_type) for pattern in patterns)


def nearest(mistyped: str, event_types: Iterable[str]) -> str | None:
    """For a pattern, the nearest that would match some of them."""
    if mistyped.endswith("*"):
        event_types = {
            name[: end + 1] + "*" for name in event_types for end, each in enumerate(name) if each in ".:/"
        }
    by_lower = {each.lower(): each for each in event_types}
    return next((by_lower[each] for each in difflib.get_close_matches(mistyped.lower(), by_lower, 1)), None)


class Patterns:
    """Like `subscribed`, for a list that is asked often. Its length costs nothing."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact = set(patterns)
        self._starts = {each[:-1] for each in self._exact if each.endswith("*")}
        self._lengths = {len(each) for each in self._starts}

    def __contains__(self, event_type: str) -> bool:
        return event_type in self._exact or any(event_type[:n] in self._starts for n in self._lengths)
