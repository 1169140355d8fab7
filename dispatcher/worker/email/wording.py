"""What a letter says: what broke, since when, and what to do."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dispatcher.common.settings import Settings
from dispatcher.contract import causes, durations
from dispatcher.contract.text import plural
from dispatcher.engine.alert_rules import Kind, News

# The worst comes first. Each has its words for one endpoint, and for several.
_HEADLINES: dict[Kind, tuple[str, str]] = {
    "disabled": ("was disabled", "were disabled"),
    "failing": ("is failing", "are failing"),
    "expiring": ("has deliveries that will expire", "have deliveries that will expire"),
    "flapping": ("keeps failing and recovering", "keep failing and recovering"),
    "certificate": ("needs a new certificate", "need new certificates"),
    "recovered": ("has recovered", "have recovered"),
}
_RECOVER = "use Recover on the endpoint's page to get what it missed"


class Section(NamedTuple):
    kind: Kind
    title: str
    facts: list[tuple[str, str]]
    advice: str


def in_order(news: Sequence[News]) -> list[News]:
    return sorted(news, key=lambda each: (list(_HEADLINES).index(each.kind), each.host, each.endpoint))


def subject(news: Sequence[News]) -> str:
    worst = in_order(news)[0]
    alike = {each.endpoint for each in news if each.kind == worst.kind}
    one, several = _HEADLINES[worst.kind]
    line = f"{len(alike)} of your webhook endpoints {several}"
    if len(alike) == 1:
        line = f"Your webhook endpoint{_place(worst)} {one}"
    return line + ", and more" * any(each.kind != worst.kind for each in news)


def section(settings: Settings, news: News) -> Section:
    facts = [("Endpoint", f"{news.description} ({news.endpoint})" if news.description else news.endpoint)]
    facts += [("Kind", news.destination)] * bool(news.destination) + _facts(news)
    if news.kind != "flapping" and news.outages > 1:
        facts.append(("Outages", f"{news.outages:,} since {_at(news.first_outage_at or news.since)}"))
    title = f"The endpoint{_place(news)} {_HEADLINES[news.kind][0]}"
    return Section(news.kind, title, facts, _advice(settings, news))


def _facts(news: News) -> list[tuple[str, str]]:
    match news.kind:
        case "certificate":
            which = (
                "The certificate authority that we trust"
                if news.is_authority
                else "The client certificate that we present"
            )
            tense = "Expires" if news.since > news.at else "Expired"
            return [("What", f"{which} for this endpoint"), (tense, _at(news.since))]
        case "expiring":
            what = "Deliveries have waited almost as long as their events are kept"
            return [("What", what), ("Cancelled from", _at(news.since))]
        case "flapping":
            count = f"{plural(news.outages, 'outage')} since {_at(news.first_outage_at or news.since)}"
            state = f"Working since {_at(news.at)}" if news.is_up else f"Failing since {_at(news.since)}"
            return [("So far", count), ("Last error", causes.describe(news.cause)), ("Now", state)]
        case "recovered":
            return [
                ("Failed from", _at(news.since)),
                ("Working since", _at(news.at)),
                ("Last error", causes.describe(news.cause)),
            ]
    facts = [("What broke", causes.describe(news.cause)), ("Failing since", _at(news.since))]
    return facts + [("Disabled", _at(news.at))] * (news.kind == "disabled")


def _advice(settings: Settings, news: News) -> str:
    remedy = causes.remedy(news.cause, is_webhook=not news.destination)
    match news.kind:
        case "certificate":
            return "Replace it under Access on the endpoint's page. Deliveries fail once it has expired."
        case "expiring":
            return (
                "Resume the endpoint if it is paused, start its consumer if it is polled, or repair it if it"
                " is failing. A delivery that has expired cannot be sent."
            )
        case "recovered":
            return (
                f"Deliveries that were still being retried arrive by themselves. For the others, {_RECOVER}."
            )
        case "flapping":
            return (
                f"{remedy} While this goes on, we write less and less often. Once it is steady, {_RECOVER}."
            )
        case "disabled":
            return f"Nothing more is sent to it. {remedy} Then enable it, and {_RECOVER}."
    lasting = durations.in_words(settings.disable_after)
    return f"{remedy} Once it works, {_RECOVER}. After {lasting} of nothing but failures, it is disabled."


def _place(news: News) -> str:
    """A polling endpoint has its id in place of a host."""
    return f" at {news.host}" if news.host not in ("", news.endpoint) else ""


def _at(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
