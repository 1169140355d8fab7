"""Event type patterns, for endpoints' subscriptions and the receiver's handlers."""

from collections.abc import Iterable


def matches(pattern: str, event_type: str) -> bool:
    """A last `*` matches any rest, so `invoice.*` matches `invoice.line.added`."""
    return event_type.startswith(pattern[:-1]) if pattern.endswith("*") else event_type == pattern


def subscribed(patterns: Iterable[str] | None, event_type: str) -> bool:
    """No list at all means every type; an empty one means none."""
    return patterns is None or any(matches(pattern, event_type) for pattern in patterns)
