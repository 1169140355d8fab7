"""Text for people: a stranger's made safe to store, a body made fit to read, a count with its noun."""

import sys
from contextlib import suppress

import msgspec


def storable(text: str, limit: int) -> str:
    """Without the NULs and lone surrogates that databases refuse, or anything that drives a terminal."""
    if text.isprintable():
        return text[:limit]
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:limit])[:limit]


def readable(body: bytes) -> str:
    """A body for people: JSON is indented without touching a value, and control characters are escaped."""
    with suppress(msgspec.DecodeError, RecursionError):
        indented = msgspec.json.format(body)
        # Deep nesting would turn a small body into a huge one.
        body = indented if len(indented) < 10 * len(body) + 1000 else body
    lines = body.decode(errors="backslashreplace").splitlines()
    return "\n".join(storable(line.expandtabs(4), sys.maxsize) for line in lines)


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
