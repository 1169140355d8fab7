"""Reads events from a JSON Lines file, one request body of `POST /v1/events` a line."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from dispatcher.common.errors import Invalid, Malformed, Problem, TooLarge
from dispatcher.contract import documents
from dispatcher.contract.inputs import MAX_BATCH_BYTES, MAX_BATCH_EVENTS, MAX_EVENT_BYTES, NewEvent

_LONGEST_LINE = 2 * MAX_EVENT_BYTES
_ONE_A_LINE = "Put one whole event on each line; `jq -c '.[]'` does that to an array."


class Line(NamedTuple):
    number: int
    event: NewEvent


def read(file: IO[bytes]) -> Iterator[Line | Problem]:
    """From the start of a seekable file. A problem's `field` is the line's number."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    # Bytes that are not UTF-8 are carried along, so that the error can name their line.
    with open(file.fileno(), encoding=encoding, errors="surrogateescape", closefd=False) as text:
        text.seek(0)
        number = 0
        try:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    yield at_line(number, TooLarge(f"It is longer than an event may be. {_ONE_A_LINE}"))
                    return
                if content := line.strip():
                    yield _parse(number, content)
        except UnicodeError:
            yield Malformed(f"The file is not valid {encoding} after line {number}. Save it as UTF-8.")


def in_batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    batch: list[Line] = []
    size = 0
    for line in lines:
        its_size = sum(map(len, line.event.shapes.values()))
        if len(batch) == MAX_BATCH_EVENTS or size + its_size > MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += its_size
    if batch:
        yield batch


def at_line(number: int, problem: Problem) -> Problem:
    return Invalid(str(problem).replace("The body", "It", 1), field=f"line {number}")


def _parse(number: int, content: str) -> Line | Problem:
    try:
        event = documents.decode(content.encode(errors="surrogateescape"), NewEvent)
        event.check()
    except Problem as problem:
        if not content.endswith("}") or content.startswith("["):
            problem.detail += f" {_ONE_A_LINE}"
        return at_line(number, problem)
    return Line(number, event)
