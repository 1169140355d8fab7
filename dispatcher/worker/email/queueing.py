"""Turns a customer's alerts that are due into one e-mail for each of their addresses, in one commit."""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, select

from dispatcher.common import clock, ids, tokens
from dispatcher.contract.text import storable
from dispatcher.db.isolation import each_alone
from dispatcher.db.tables import alerts, endpoints, letters
from dispatcher.destinations import kinds
from dispatcher.engine import alert_rules as rules
from dispatcher.engine.alert_rules import Alert, AlertState
from dispatcher.engine.alerts import FOR_NEW_RECIPIENT, HEALTH, addresses_of, health_state, interval
from dispatcher.engine.services import Services

_ALERTS_AT_ONCE = 200
_LONGEST_DESCRIPTION = 80
_MOST_REMEMBERED = 100
_WITH_ENDPOINT = select(alerts, *endpoints.c["kind", "url", "description", "status"]).join(endpoints)


def queue_due(services: Services) -> None:
    due = select(alerts.c.customer_id).where(alerts.c.due_at <= clock.now()).order_by(alerts.c.due_at)
    with services.database.read() as connection:
        found = list(dict.fromkeys(connection.scalars(due.limit(_ALERTS_AT_ONCE))))

    def queue_for(customer_id: str) -> None:
        services.database.transact(partial(_queue_emails, interval(services.settings), customer_id))

    each_alone(queue_for, found, "customer")


def _queue_emails(period: timedelta, customer_id: str, connection: Connection) -> None:
    """A second worker waits for the locks, and then finds nothing due."""
    now = clock.now()
    soon = now + rules.grouping_delay(period)
    due = select(alerts.c.endpoint_id).where(alerts.c.customer_id == customer_id, alerts.c.due_at <= soon)
    # Also their alerts that are not due, since a new recipient is noted in the AlertState.
    locking = _WITH_ENDPOINT.where(alerts.c.endpoint_id.in_(due.correlate(None)))
    locked = connection.execute(locking.order_by(*alerts.primary_key).with_for_update(of=alerts))
    found = [row for row in locked if row.due_at and row.due_at <= soon]
    if not any(row.due_at <= now for row in found):
        return
    addresses = addresses_of(connection, customer_id)
    by_address = defaultdict(list)
    # New recipients come last, so that an alert that goes to everyone is not sent to them twice.
    for row in sorted(found, key=lambda each: each.topic.startswith(FOR_NEW_RECIPIENT)):
        if alert := _advance(connection, row, max(now, row.due_at), period):
            for address in _note_recipients(connection, row, addresses):
                by_address[address].append(msgspec.to_builtins(_with_endpoint(alert, row)))
    for address, theirs in by_address.items():
        email = {"id": ids.new("ltr"), "customer_id": customer_id, "address": address, "news": theirs}
        connection.execute(letters.insert().values(**email, tries=0, due_at=now))


def _note_recipients(connection: Connection, row: Row[Any], addresses: list[str]) -> list[str]:
    """Who gets the row's alert. The AlertState remembers them, so listing one anew repeats nothing."""
    if row.topic != HEALTH and not row.topic.startswith(FOR_NEW_RECIPIENT):
        return addresses
    state = health_state(connection, row.endpoint_id)
    known = () if row.topic == HEALTH else state.sent_to
    meant = (each for each in addresses if row.topic in (HEALTH, FOR_NEW_RECIPIENT + each))
    recipients = {each: digest for each in meant if (digest := tokens.digest(each.lower())) not in known}
    state = replace(state, sent_to=(*known, *recipients.values())[-_MOST_REMEMBERED:])
    its = alerts.update().filter_by(endpoint_id=row.endpoint_id, topic=HEALTH)
    connection.execute(its.values(state=msgspec.to_builtins(state)))
    return list(recipients)


def _advance(connection: Connection, row: Row[Any], now: datetime, period: timedelta) -> Alert | None:
    key = {"endpoint_id": row.endpoint_id, "topic": row.topic}
    its = alerts.update().filter_by(**key)
    if row.status == "deleted" or row.topic != HEALTH:
        # A row that stays keeps its alert from being added again. A new recipient's would keep their address.
        is_kept = not row.topic.startswith(FOR_NEW_RECIPIENT)
        connection.execute(its.values(due_at=None) if is_kept else alerts.delete().filter_by(**key))
        return None if row.status == "deleted" else msgspec.convert(row.state, Alert)
    state = msgspec.convert(row.state, AlertState)
    if row.status == "disabled" and state.condition != "disabled":  # By hand, so they know.
        connection.execute(its.values(due_at=None))
        return None
    alert, state, due_at = rules.next_alert(state, now, period)
    connection.execute(its.values(state=msgspec.to_builtins(state), due_at=due_at))
    return alert


def _with_endpoint(alert: Alert, row: Row[Any]) -> Alert:
    """By its host alone: a path or a query may be all that it takes to post to the endpoint."""
    servers = re.split("[/?#]", row.url.partition("//")[2])[0].rpartition("@")[2]
    kind = kinds.KINDS.get(row.kind) if row.kind != kinds.DEFAULT else None
    description = storable(" ".join(row.description.split()), _LONGEST_DESCRIPTION)
    return replace(
        alert,
        endpoint=row.endpoint_id,
        host=servers.partition(",")[0],
        description=description,
        destination=kind.title if kind else "",
    )
