"""Downloads of all that a list's filters match, read and sent a page at a time."""

import codecs
import csv
import errno
import io
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec
from flask import Response, stream_with_context

from dispatcher.common import clock
from dispatcher.common.pacing import paced
from dispatcher.views import Page
from dispatcher.web.api import problems

MOST_AT_ONCE = 250

# Takes a cursor.
Load = Callable[[str | None], Page[Any]]


def as_csv(name: str, columns: Sequence[str], load: Load) -> Response:
    def lines(rows: list[Any]) -> bytes:
        return _csv([_cell(getattr(row, each)) for each in columns] for row in paced(rows))

    bodies = map(lines, _pages(load))
    # Without the byte-order mark, Excel reads the file in the system's own encoding.
    return _stream(f"{name}.csv", "text/csv", chain([codecs.BOM_UTF8 + _csv([columns])], bodies))


def as_json_lines(name: str, load: Load) -> Response:
    return _stream(
        f"{name}.jsonl", "application/jsonl", map(msgspec.json.Encoder().encode_lines, _pages(load))
    )


def _pages(load: Load) -> Iterator[list[Any]]:
    """The first is read at once, so that an error is a page and not a broken file."""

    def starting_with(page: Page[Any]) -> Iterator[list[Any]]:
        yield page.data
        while page.next_cursor:
            time.sleep(0.001)  # Lets other requests run.
            page = load(page.next_cursor)
            yield page.data

    return starting_with(load(None))


def download(filename: str, mimetype: str, body: Iterable[bytes] | bytes) -> Response:
    response = Response(body, mimetype=mimetype)
    response.headers.set("Content-Disposition", "attachment", filename=filename)
    return response


def _stream(filename: str, mimetype: str, chunks: Iterator[bytes]) -> Response:
    dated = filename.replace(".", f"-{clock.now():%Y-%m-%d}.")
    return download(dated, mimetype, stream_with_context(_cut_on_error(chunks)))


def _cut_on_error(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The status has been sent, so only a broken connection can say that the file is not whole."""
    try:
        yield from chunks
    except Exception as error:
        # The server logs any other exception with its text, even if the client has merely cancelled.
        raise ConnectionResetError(errno.ECONNRESET, problems.as_problem(error).code) from None


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, int) and value >= 0:  # Most of a file of usage.
        return str(value)
    value = ", ".join(value) if isinstance(value, list) else value
    value = msgspec.json.encode(value).decode() if isinstance(value, dict) else value
    text = clock.rfc3339(value) if isinstance(value, datetime) else "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(rows)
    return output.getvalue().encode()
