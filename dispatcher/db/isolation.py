"""Keeps one bad row from failing the work that it was batched with."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from dispatcher.common import logs
from dispatcher.common.errors import Locked, Unavailable
from dispatcher.common.logs import log

Item = TypeVar("Item")
Result = TypeVar("Result")


def isolating(
    handle: Callable[[list[Item]], Sequence[Result | Exception]], items: list[Item]
) -> Sequence[Result | Exception]:
    """Halves a batch that raises, so one bad item fails alone. An outage fails them all."""
    try:
        return handle(items)
    except Exception as error:
        if len(items) <= 1 or isinstance(error, Unavailable):
            return [error] * len(items)
    middle = len(items) // 2
    return [*isolating(handle, items[:middle]), *isolating(handle, items[middle:])]


def successes(results: Sequence[Result | Exception], row_ids: Sequence[str], field: str) -> Iterator[Result]:
    """For background work, which logs each bad row under `field` and goes on. An outage is raised."""
    for row_id, result in zip(row_ids, results, strict=True):
        if isinstance(result, Locked):
            log.warning("row_locked", **{field: row_id})
        elif isinstance(result, Unavailable):
            raise result
        elif isinstance(result, Exception):
            log.error("worker_fault", **{field: row_id}, **logs.fault(result))
        else:
            yield result


def each_alone(handle: Callable[[str], Result], row_ids: Sequence[str], field: str) -> list[Result]:
    """`successes`, for work that is done a row at a time."""
    results = [isolating(lambda one: [handle(*one)], [row_id])[0] for row_id in row_ids]
    return list(successes(results, row_ids, field))
