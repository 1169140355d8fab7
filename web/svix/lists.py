"""Our pages as Svix's lists. An iterator is an item's position, and after a minus sign it leads back."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from dispatcher.db import paging
from dispatcher.operations.svix.shapes.inputs import whole_rate
from dispatcher.operations.svix.shapes.queries import ListQuery
from dispatcher.views import Page

T = TypeVar("T")
Shown = dict[str, Any]


def listed(
    query: ListQuery,
    load: Callable[[dict[str, Any]], Page[T]],
    show: Callable[[list[T]], Iterable[Shown | None]],
    position: Callable[[Any], Sequence[Any]] = lambda each: [each.id],
    default_order: str = "descending",
) -> Shown:
    """`load` gets our `limit` and `cursor`. `show` may stop early, and gives None to leave an item out."""
    iterator = query.iterator or ""
    goes_back = iterator.startswith("-")
    to_newer = ((getattr(query, "order", None) or default_order) == "ascending") != goes_back
    page = load({"limit": query.limit, "cursor": paging.BACK * to_newer + iterator.removeprefix("-")})
    items = page.data[::-1] if to_newer else page.data
    pairs = list(zip(items, show(items), strict=False))
    onward = page.previous_cursor if to_newer else page.next_cursor
    start, end = (paging.cursor_at(position(pairs[index][0])) if pairs else None for index in (0, -1))
    if onward and len(pairs) == len(items):  # A search may have gone past the last item, or found none yet.
        end = onward.removeprefix(paging.BACK)
    if goes_back:
        pairs, start, end = pairs[::-1], end, start
    return {
        "data": [shown for _, shown in pairs if shown is not None],
        "iterator": end,
        "prevIterator": start and f"-{start}",
        "done": len(pairs) == len(items) and not onward,
    }


def rate(per_second: float | None) -> Shown:
    """In both spellings."""
    return dict.fromkeys(["throttleRate", "rateLimit"], whole_rate(per_second))
