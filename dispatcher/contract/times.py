"""Times as people read and type them, on the sender's pages and the receiver's alike."""

import re
from datetime import UTC, datetime

from dispatcher.base import clock
from dispatcher.base.errors import Invalid
from dispatcher.contract.text import plural

_UNITS = ((86400, "day"), (3600, "h"), (60, "min"), (1, "s"))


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
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def parse(text: str, field: str) -> datetime:
    """UTC unless it says otherwise. Takes what a browser sends, what a page shows and what the API gives."""
    # An offset's `+` reads as a space unless it was escaped.
    text = re.sub(r"(?<=\d\d:\d\d)([\d:.]*) (?=\d\d:\d\d$)", r"\1+", text.upper().removesuffix("UTC").strip())
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Invalid("must be a time such as 2026-01-31 09:30, in UTC.", field=field) from None
