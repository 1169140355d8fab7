"""Gets as much as it can of an all-or-nothing batch accepted."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from dispatcher.common.errors import Conflict, Invalid, Malformed, Problem, TooLarge

T = TypeVar("T")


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
    else:
        return
    middle = len(items) // 2
    yield from submit_isolating_rejections(items[:middle], submit)
    yield from submit_isolating_rejections(items[middle:], submit)
