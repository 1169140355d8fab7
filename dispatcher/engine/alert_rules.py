"""When a customer is written to about an endpoint, and what they are told.

A failure and its recovery are each told at once. A failure within `interval` of a recovery is a relapse:
from then on changes are only counted, and told in summaries that grow further apart, until the endpoint
has stayed one way for an `interval`.
"""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dispatcher.common import clock

# `mended` is a person's change that wipes the endpoint's record, such as a new URL. It proves nothing yet.
Condition = Literal["well", "failing", "disabled", "mended"]
Kind = Literal["failing", "disabled", "recovered", "flapping", "certificate", "expiring"]

# These two are a day and 10 seconds at the usual interval.
_MOST_INTERVALS = 48
_MOMENTS_IN_AN_INTERVAL = 180
_LONGEST_EXPIRY_WARNING = timedelta(days=7)


class News(Struct, frozen=True, kw_only=True):
    """One endpoint's part of a letter. `since` is when it began to fail, or when something expires."""

    kind: Kind
    since: datetime
    # Of the last change.
    at: datetime
    # A code, never the attempt's sentence, which may quote a URL's token or a payload.
    cause: str | None = None
    outages: int = 0
    first_outage_at: datetime | None = None
    is_up: bool = False
    is_authority: bool = False
    endpoint: str = ""
    host: str = ""
    description: str = ""
    # The title of its kind, unless it is a webhook.
    destination: str = ""


class AlertState(Struct, frozen=True, kw_only=True):
    condition: Condition = "well"
    changed_at: datetime = clock.EPOCH
    since: datetime = clock.EPOCH
    cause: str | None = None
    # Those that no letter has told of.
    outages: int = 0
    first_outage_at: datetime | None = None
    is_flapping: bool = False
    summaries: int = 0
    told: Kind | None = None
    told_at: datetime = clock.EPOCH
    # Digests of the addresses that have had its latest news.
    told_to: tuple[str, ...] = ()


def moment(interval: timedelta) -> timedelta:
    """How long news waits for company, so that endpoints that fail together share a letter."""
    return interval / _MOMENTS_IN_AN_INTERVAL


def expiry_warning(kept_for: timedelta) -> timedelta:
    """How long before a waiting delivery expires its customer is told."""
    return min(_LONGEST_EXPIRY_WARNING, kept_for / 2)


def observe(
    story: AlertState,
    condition: Condition,
    since: datetime,
    cause: str | None,
    now: datetime,
    interval: timedelta,
) -> AlertState:
    after = replace(story, condition=condition, changed_at=now, since=since, cause=cause or story.cause)
    if condition == "well":
        return after
    if condition == "failing" and story.condition == "well" and now - story.changed_at < interval:
        first = story.first_outage_at or since
        return replace(after, is_flapping=True, outages=story.outages + 1, first_outage_at=first)
    first_outage_at = since if condition == "failing" else None
    return replace(
        after,
        is_flapping=False,
        summaries=0,
        outages=int(condition == "failing"),
        first_outage_at=first_outage_at,
    )


def due_at(story: AlertState, interval: timedelta) -> datetime:
    if not story.is_flapping:
        return story.changed_at + moment(interval)
    steady_at = story.changed_at + interval
    summary_at: datetime = story.told_at + interval * min(2**story.summaries, _MOST_INTERVALS)
    return min(steady_at, summary_at) if story.outages > 1 else steady_at


def tell(
    story: AlertState, now: datetime, interval: timedelta
) -> tuple[News | None, AlertState, datetime | None]:
    """For a story that is due: what to write, the story after that, and when it is due again."""
    if story.condition == "mended":
        return None, story, None
    kind: Kind = "recovered" if story.condition == "well" else story.condition
    is_unsteady = story.is_flapping and now < story.changed_at + interval
    news = News(
        kind="flapping" if is_unsteady else kind,
        since=story.since,
        at=story.changed_at,
        cause=story.cause,
        outages=story.outages,
        first_outage_at=story.first_outage_at,
        is_up=story.condition == "well",
    )
    after = replace(story, outages=0, first_outage_at=None, told=news.kind, told_at=now)
    if is_unsteady:
        after = replace(after, summaries=story.summaries + 1)
        return news, after, due_at(after, interval)
    # One success in the middle of a long outage does not make it two.
    is_known = story.is_flapping and story.told == kind == "failing" and story.outages <= 1
    return None if is_known else news, replace(after, is_flapping=False, summaries=0), None
