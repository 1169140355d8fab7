"""Notes what a customer is to be told, in the transaction in which it happened. Workers write the letters."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection, select

from dispatcher.base import clock
from dispatcher.base.settings import Settings
from dispatcher.contract.causes import ASKED_TO_DISABLE
from dispatcher.core.states import Attempt
from dispatcher.rules import alerts as rules
from dispatcher.rules.alerts import Condition, News, Story
from dispatcher.rules.health import Health
from dispatcher.store.chore_tables import alerts
from dispatcher.store.rows import EndpointHealth, EndpointRow
from dispatcher.store.statements import upsert
from dispatcher.store.tables import customers
from dispatcher.views import Certificate

# Its `state` is a Story. That of any other topic is News, which is told once.
HEALTH = "health"


def interval(settings: Settings) -> timedelta:
    return timedelta(seconds=settings.mail_interval)


def note_attempts(
    connection: Connection,
    settings: Settings,
    before: EndpointHealth,
    after: Health,
    made: Sequence[Attempt],
    is_disabled: bool,
) -> None:
    if settings.smtp_url and (is_disabled or before.failing_announced != after.failing_announced):
        failed = [each.outcome for each in made if not each.outcome.is_success]
        last = next((each.outcome for each in made if each.outcome.disables), failed[-1] if failed else None)
        condition: Condition = "disabled" if is_disabled else "failing" if after.failing_announced else "well"
        since = before.failing_since if condition == "well" else after.failing_since
        cause = (last.error_code or ASKED_TO_DISABLE) if last else None
        _note(connection, settings, before, condition, since, cause)


def note_mending(connection: Connection, settings: Settings, endpoint: EndpointRow) -> None:
    """Someone has enabled it or changed how it is reached, after which no recovery is announced."""
    if settings.smtp_url:
        _note(connection, settings, endpoint, "mended", None, None)


def note_certificate(
    connection: Connection, settings: Settings, endpoint: EndpointHealth, certificate: Certificate
) -> None:
    ends = certificate.expires_at
    news = News(kind="certificate", since=ends, at=clock.now(), is_authority=certificate.use == "ca")
    _note_once(
        connection, settings, endpoint, f"{certificate.use} certificate until {clock.rfc3339(ends)}", news
    )


def note_expiry(
    connection: Connection, settings: Settings, endpoint: EndpointHealth, starts: datetime
) -> None:
    news = News(kind="expiring", since=starts, at=clock.now())
    _note_once(connection, settings, endpoint, f"deliveries expire from {clock.rfc3339(starts)}", news)


def _note_once(
    connection: Connection, settings: Settings, endpoint: EndpointHealth, topic: str, news: News
) -> None:
    if settings.smtp_url and _has_readers(connection, endpoint.customer_id):
        row = {
            "endpoint_id": endpoint.id,
            "topic": topic,
            "customer_id": endpoint.customer_id,
            "state": msgspec.to_builtins(news),
            "due_at": news.at + rules.moment(interval(settings)),
        }
        connection.execute(upsert(connection, alerts).on_conflict_do_nothing(), row)


def _note(
    connection: Connection,
    settings: Settings,
    endpoint: EndpointHealth | EndpointRow,
    condition: Condition,
    since: datetime | None,
    cause: str | None,
) -> None:
    """The caller has locked the endpoint, so no other worker notes the same change."""
    key = {"endpoint_id": endpoint.id, "topic": HEALTH}
    stored = connection.scalar(select(alerts.c.state).filter_by(**key).with_for_update())
    if not (stored or _has_readers(connection, endpoint.customer_id)):
        return
    story, now = msgspec.convert(stored or {}, Story), clock.now()
    if condition == "mended":
        if story.condition == "well":
            return
        since = story.since
    story = rules.observe(story, condition, since or now, cause, now, interval(settings))
    values = {"state": msgspec.to_builtins(story), "due_at": rules.due_at(story, interval(settings))}
    adding = upsert(connection, alerts).values(customer_id=endpoint.customer_id, **key, **values)
    connection.execute(adding.on_conflict_do_update(index_elements=list(key), set_=values))


def _has_readers(connection: Connection, customer_id: str) -> bool:
    return bool(connection.scalar(select(customers.c.alert_emails).where(customers.c.id == customer_id)))
