"""What an e-mail says: what broke, since when, and what to do."""

from collections.abc import Sequence
from datetime import UTC, datetime

from dispatcher.common.settings import Settings
from dispatcher.contract import causes, times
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


def section(settings: Settings, alert: Alert) -> dict[str, object]:
    """One endpoint's part of an e-mail, for the templates."""
    facts = {"Endpoint": f"{alert.description} ({alert.endpoint})" if alert.description else alert.endpoint}
    if alert.destination:
        facts["Kind"] = alert.destination
    since, changed, error = _at(alert.since), _at(alert.at), causes.describe(alert.cause)
    first_outage = _at(alert.first_outage_at or alert.since)
    remedy = causes.remedy(alert.cause, is_webhook=not alert.destination)
    match alert.kind:
        case "failing":
            facts |= {"What broke": error, "Failing since": since}
            lasting = times.in_words(settings.disable_after)
            advice = f"{remedy} Once it works, {_RECOVER}."
            advice += f" After {lasting} of nothing but failures, it is disabled."
        case "disabled":
            facts |= {"What broke": error, "Failing since": since, "Disabled": changed}
            advice = f"Nothing more is sent to it. {remedy} Then enable it, and {_RECOVER}."
        case "recovered":
            facts |= {"Failed from": since, "Working since": changed, "Last error": error}
            advice = "Deliveries that were still being retried arrive by themselves."
            advice += f" For the others, {_RECOVER}."
        case "flapping":
            facts["So far"] = f"{plural(alert.outages, 'outage')} since {first_outage}"
            facts["Last error"] = error
            facts["Now"] = f"Working since {changed}" if alert.is_up else f"Failing since {since}"
            advice = f"{remedy} While this goes on, we write less and less often."
            advice += f" Once it is steady, {_RECOVER}."
        case "certificate":
            if alert.is_authority:
                facts["What"] = "The certificate authority that we trust for this endpoint"
            else:
                facts["What"] = "The client certificate that we present for this endpoint"
            facts["Expires" if alert.since > alert.at else "Expired"] = since
            advice = "Replace it under Access on the endpoint's page. Deliveries fail once it has expired."
        case "expiring":
            facts["What"] = "Deliveries have waited almost as long as their events are kept"
            facts["Cancelled from"] = since
            advice = (
                "Resume the endpoint if it is paused, start its consumer if it is polled, or repair it if it"
                " is failing. A delivery that has expired cannot be sent."
            )
    if alert.kind != "flapping" and alert.outages > 1:
        facts["Outages"] = f"{alert.outages:,} since {first_outage}"
    title = f"The endpoint{_place(alert)} {_HEADLINES[alert.kind][0]}"
    return {"kind": alert.kind, "title": title, "facts": facts, "advice": advice}


def _place(alert: Alert) -> str:
    """A polling endpoint has its id in place of a host."""
    return f" at {alert.host}" if alert.host not in ("", alert.endpoint) else ""


def _at(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
