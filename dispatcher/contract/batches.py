"""Gets as much as it can of an all-or-nothing batch accepted."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from dispatcher.common.errors import Conflict, Invalid, Malformed, Problem, TooLarge

T = TypeVar("T")

# The codes for an environment that does not exist, or that is not the key's.
ENVIRONMENT_REJECTIONS = ("unknown_environment", "wrong_environment")


def submit_isolating_rejections(
    items: Sequence[T], submit: Callable[[Sequence[T]], object]
) -> Iterator[tuple[T, Problem]]:
    """Submits the items in order, halving a rejected batch, and yields those that are rejected alone."""
    try:
        submit(items)
    except (Conflict, Invalid, Malformed, TooLarge) as problem:
        if len(items) == 1:
            problem.field = (problem.field or "").removeprefix("events[0]").removeprefix(".") or None
            yield items[0], problem
            return
    except Problem as problem:
        if problem.code not in ENVIRONMENT_REJECTIONS:
            raise
        yield from ((each, problem) for each in items)  # No half would fare better.
        return
    else:
        return
    middle = len(items) // 2
    yield from submit_isolating_rejections(items[:middle], submit)
    yield from submit_isolating_rejections(items[middle:], submit)
