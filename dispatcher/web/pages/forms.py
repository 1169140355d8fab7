"""Reads query strings and forms as people fill them in."""

from collections.abc import Mapping
from typing import Any

from dispatcher.base import clock
from dispatcher.base.errors import Invalid
from dispatcher.contract import times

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
        values[name] = times.parse(values[name], name)
    if within := values.pop("within", None):
        if within not in WITHIN:
            raise Invalid(f"must be one of {', '.join(WITHIN)}.", field="within")
        values.setdefault("since", clock.after(-WITHIN[within][1]))
    if "since" in values and "until" in values and values["until"] <= values["since"]:
        raise Invalid("must be later than the start.", field="until")
    return values


def past_period(given: Mapping[str, str]) -> dict[str, Any]:
    """Ends now at the latest, so that a form which carries it sends nothing newer than it counted."""
    period, now = filled(given, "since", "until"), clock.now()
    if period.get("since", now) > now:
        raise Invalid("is in the future. Times are in UTC.", field="since")
    return period | {"until": min(period.get("until", now), now)}
