"""Event type patterns, for endpoints' subscriptions and the receiver's handlers."""

from collections.abc import Iterable


def matches(pattern: str, event_type: str) -> bool:
    """A last `*` matches any rest, so `invoice.*` matches `invoice.line.added`."""
    return event_type.startswith(pattern[:-1]) if pattern.endswith("*") else event_type == pattern


def subscribed(patterns: Iterable[str] | None, event_type: str) -> bool:
    """No list at all means every type; an empty one means none."""
    return patterns is None or any(matches(pattern, event_type) for pattern in patterns)


class Patterns:
    """Like `subscribed`, for a list that is asked often. Its length costs nothing."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact = set(patterns)
        self._starts = {each[:-1] for each in self._exact if each.endswith("*")}
        self._lengths = {len(each) for each in self._starts}

    def __contains__(self, event_type: str) -> bool:
        return event_type in self._exact or any(event_type[:n] in self._starts for n in self._lengths)
