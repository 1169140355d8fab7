"""Reads query strings and forms as people fill them in."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from dispatcher.base import clock
from dispatcher.base.errors import Invalid

WITHIN = {
    "hour": ("Last hour", 3600),
    "day": ("Last 24 hours", 86400),
    "week": ("Last 7 days", 7 * 86400),
    "month": ("Last 30 days", 30 * 86400),
}


def filled(given: Mapping[str, str], *names: str) -> dict[str, Any]:
    """The named fields that are not blank, ready for `documents.convert`."""
    values: dict[str, Any] = {name: text for name in names if (text := given.get(name, "").strip())}
    for name in values.keys() & {"since", "until"}:
        values[name] = _time(values[name], name)
    if within := values.pop("within", None):
        if within not in WITHIN:
            raise Invalid(f"must be one of {', '.join(WITHIN)}.", field="within")
        values.setdefault("since", clock.after(-WITHIN[within][1]))
    if "since" in values and "until" in values and values["until"] <= values["since"]:
        raise Invalid("must be later than the start.", field="until")
    return values


def past_period(given: Mapping[str, str]) -> dict[str, Any]:
    """Ends now at the latest, so that a form which carries it sends nothing newer than it counted."""
    times, now = filled(given, "since", "until"), clock.now()
    if times.get("since", now) > now:
        raise Invalid("is in the future. Times are in UTC.", field="since")
    return times | {"until": min(times.get("until", now), now)}


def _time(text: str, field: str) -> datetime:
    """UTC unless it says otherwise. Takes what a browser sends, what a page shows and what the API gives."""
    # An offset's `+` reads as a space unless it was escaped.
    text = re.sub(r"(?<=\d\d:\d\d)([\d:.]*) (?=\d\d:\d\d$)", r"\1+", text.upper().removesuffix("UTC").strip())
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Invalid("must be a time such as 2026-01-31 09:30, in UTC.", field=field) from None
