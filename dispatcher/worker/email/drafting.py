"""Turns a customer's alerts that are due into one letter for each of their addresses, in one commit."""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select

from dispatcher.common import clock, ids, tokens
from dispatcher.contract.text import storable
from dispatcher.db.isolation import each_alone
from dispatcher.db.maintenance_tables import alerts, letters
from dispatcher.db.records import Record
from dispatcher.db.tables import customers, endpoints
from dispatcher.destinations import kinds
from dispatcher.engine import alert_rules as rules
from dispatcher.engine.alert_rules import AlertState, News
from dispatcher.engine.alerts import FOR_NEW_READER, HEALTH, interval, story_of
from dispatcher.engine.services import Services

_ALERTS_AT_ONCE = 200
_LONGEST_DESCRIPTION = 80
_MOST_REMEMBERED = 100


class _Alert(Record, frozen=True):
    table = alerts
    joined = (endpoints,)

    endpoint_id: str
    topic: str
    state: object
    due_at: datetime | None

    kind: str
    url: str
    description: str
    status: str


def draft_due(services: Services) -> None:
    due = select(alerts.c.customer_id).where(alerts.c.due_at <= clock.now()).order_by(alerts.c.due_at)
    with services.database.read() as connection:
        found = list(dict.fromkeys(connection.scalars(due.limit(_ALERTS_AT_ONCE))))

    def draft(customer_id: str) -> None:
        services.database.transact(partial(_draft, interval(services.settings), customer_id))

    each_alone(draft, found, "customer")


def _draft(period: timedelta, customer_id: str, connection: Connection) -> None:
    """A second worker waits for the locks, and then finds nothing due."""
    now = clock.now()
    soon = now + rules.moment(period)
    due = select(alerts.c.endpoint_id).where(alerts.c.customer_id == customer_id, alerts.c.due_at <= soon)
    # Also their alerts that are not due, since a new reader is noted in the story.
    locking = _Alert.select().where(alerts.c.endpoint_id.in_(due.correlate(None)))
    locked = _Alert.all(connection, locking.order_by(*alerts.primary_key).with_for_update(of=alerts))
    found = [(each, each.due_at) for each in locked if each.due_at and each.due_at <= soon]
    if not any(due_at <= now for _, due_at in found):
        return
    addresses = connection.scalar(select(customers.c.alert_emails).where(customers.c.id == customer_id))
    told = defaultdict(list)
    # New readers come last, so that what everyone is being told counts for them too.
    for alert, due_at in sorted(found, key=lambda each: each[0].topic.startswith(FOR_NEW_READER)):
        if news := _advance(connection, alert, max(now, due_at), period):
            for address in _note_readers(connection, alert, addresses or []):
                told[address].append(msgspec.to_builtins(_named(news, alert)))
    for address, theirs in told.items():
        email = {"id": ids.new("ltr"), "customer_id": customer_id, "address": address, "news": theirs}
        connection.execute(letters.insert().values(**email, tries=0, due_at=now))


def _note_readers(connection: Connection, alert: _Alert, addresses: list[str]) -> list[str]:
    """Those whom its news is for. The story remembers them, so listing one anew repeats nothing."""
    if alert.topic != HEALTH and not alert.topic.startswith(FOR_NEW_READER):
        return addresses
    story = story_of(connection, alert.endpoint_id)
    known = () if alert.topic == HEALTH else story.told_to
    meant = (each for each in addresses if alert.topic in (HEALTH, FOR_NEW_READER + each))
    readers = {each: digest for each in meant if (digest := tokens.digest(each.lower())) not in known}
    story = replace(story, told_to=(*known, *readers.values())[-_MOST_REMEMBERED:])
    its = alerts.update().filter_by(endpoint_id=alert.endpoint_id, topic=HEALTH)
    connection.execute(its.values(state=msgspec.to_builtins(story)))
    return list(readers)


def _advance(connection: Connection, alert: _Alert, now: datetime, period: timedelta) -> News | None:
    key = {"endpoint_id": alert.endpoint_id, "topic": alert.topic}
    its = alerts.update().filter_by(**key)
    if alert.status == "deleted" or alert.topic != HEALTH:
        # A row that stays keeps its news from being noted again. A new reader's would keep their address.
        is_kept = not alert.topic.startswith(FOR_NEW_READER)
        connection.execute(its.values(due_at=None) if is_kept else alerts.delete().filter_by(**key))
        return None if alert.status == "deleted" else msgspec.convert(alert.state, News)
    story = msgspec.convert(alert.state, AlertState)
    if alert.status == "disabled" and story.condition != "disabled":  # By hand, so they know.
        connection.execute(its.values(due_at=None))
        return None
    news, story, due_at = rules.tell(story, now, period)
    connection.execute(its.values(state=msgspec.to_builtins(story), due_at=due_at))
    return news


def _named(news: News, alert: _Alert) -> News:
    """By its host alone: a path or a query may be all that it takes to post to the endpoint."""
    servers = re.split("[/?#]", alert.url.partition("//")[2])[0].rpartition("@")[2]
    kind = kinds.KINDS.get(alert.kind) if alert.kind != kinds.DEFAULT else None
    description = storable(" ".join(alert.description.split()), _LONGEST_DESCRIPTION)
    return replace(
        news,
        endpoint=alert.endpoint_id,
        host=servers.partition(",")[0],
        description=description,
        destination=kind.title if kind else "",
    )
