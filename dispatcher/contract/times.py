"""Times as people read and type them, on the sender's pages and the receiver's alike."""

import re
from datetime import UTC, datetime, tzinfo

from dispatcher.common import clock
from dispatcher.common.errors import Invalid
from dispatcher.contract.text import plural

_UNITS = ((86400, "day"), (3600, "h"), (60, "min"), (1, "s"))
_UNITS_IN_FULL = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def span(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    count = int(seconds // size)
    return plural(count, unit) if unit == "day" else f"{count} {unit}"


def relative(moment: datetime) -> str:
    seconds = (clock.now() - moment).total_seconds()
    if abs(seconds) < 1:
        return "now"
    return f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}"


def exact(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} {offset(moment)}"


def offset(moment: datetime) -> str:
    """As in `UTC+05:30`. An abbreviation such as IST means several zones."""
    digits = f"{moment:%z}"
    return f"UTC{digits[:3]}:{digits[3:5]}" if moment.utcoffset() else "UTC"


def parse(text: str, field: str, zone: tzinfo = UTC) -> datetime:
    """In `zone` unless it says otherwise. Takes what a browser sends, a page shows and the API gives."""
    text = re.sub(r" ?UTC(?=[-+ ]\d\d:\d\d$)", "", re.sub(r" ?UTC$", "Z", text.upper().strip()))
    # An offset's `+` reads as a space unless it was escaped.
    text = re.sub(r"(?<=\d\d:\d\d)([\d:.]*) (?=\d\d:\d\d$)", r"\1+", text)
    try:
        moment = datetime.fromisoformat(re.sub(r"^([\d-]+)Z$", r"\1T00:00Z", text))
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Invalid("must be a time such as 2026-01-31 09:30.", field=field) from None


def in_words(seconds: float) -> str:
    """A setting's length of time, such as `5 days` or `90 minutes`. Unlike `span`, it never rounds."""
    whole = (plural(int(seconds // size), unit) for size, unit in _UNITS_IN_FULL if seconds % size == 0)
    return next(whole, f"{seconds:,.10g} seconds")
