"""What an e-mail says: what broke, since when, and what to do."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dispatcher.common.settings import Settings
from dispatcher.contract import causes, durations
from dispatcher.contract.text import plural
from dispatcher.engine.alert_rules import Alert, Kind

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


def in_order(alerts: Sequence[Alert]) -> list[Alert]:
    return sorted(alerts, key=lambda each: (list(_HEADLINES).index(each.kind), each.host, each.endpoint))


def subject(alerts: Sequence[Alert]) -> str:
    worst = in_order(alerts)[0]
    alike = {each.endpoint for each in alerts if each.kind == worst.kind}
    one, several = _HEADLINES[worst.kind]
    line = f"{len(alike)} of your webhook endpoints {several}"
    if len(alike) == 1:
        line = f"Your webhook endpoint{_place(worst)} {one}"
    return line + ", and more" * any(each.kind != worst.kind for each in alerts)


def section(settings: Settings, alert: Alert) -> Section:
    facts = [("Endpoint", f"{alert.description} ({alert.endpoint})" if alert.description else alert.endpoint)]
    facts += [("Kind", alert.destination)] * bool(alert.destination) + _facts(alert)
    if alert.kind != "flapping" and alert.outages > 1:
        facts.append(("Outages", f"{alert.outages:,} since {_at(alert.first_outage_at or alert.since)}"))
    title = f"The endpoint{_place(alert)} {_HEADLINES[alert.kind][0]}"
    return Section(alert.kind, title, facts, _advice(settings, alert))


def _facts(alert: Alert) -> list[tuple[str, str]]:
    match alert.kind:
        case "certificate":
            which = (
                "The certificate authority that we trust"
                if alert.is_authority
                else "The client certificate that we present"
            )
            tense = "Expires" if alert.since > alert.at else "Expired"
            return [("What", f"{which} for this endpoint"), (tense, _at(alert.since))]
        case "expiring":
            what = "Deliveries have waited almost as long as their events are kept"
            return [("What", what), ("Cancelled from", _at(alert.since))]
        case "flapping":
            count = f"{plural(alert.outages, 'outage')} since {_at(alert.first_outage_at or alert.since)}"
            state = f"Working since {_at(alert.at)}" if alert.is_up else f"Failing since {_at(alert.since)}"
            return [("So far", count), ("Last error", causes.describe(alert.cause)), ("Now", state)]
        case "recovered":
            return [
                ("Failed from", _at(alert.since)),
                ("Working since", _at(alert.at)),
                ("Last error", causes.describe(alert.cause)),
            ]
    facts = [("What broke", causes.describe(alert.cause)), ("Failing since", _at(alert.since))]
    return facts + [("Disabled", _at(alert.at))] * (alert.kind == "disabled")


def _advice(settings: Settings, alert: Alert) -> str:
    remedy = causes.remedy(alert.cause, is_webhook=not alert.destination)
    match alert.kind:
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


def _place(alert: Alert) -> str:
    """A polling endpoint has its id in place of a host."""
    return f" at {alert.host}" if alert.host not in ("", alert.endpoint) else ""


def _at(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
