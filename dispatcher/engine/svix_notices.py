"""Our own events in the shapes of Svix's operational webhooks, for `_system`'s endpoints on their channel."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, select

from dispatcher.accepting import new_event
from dispatcher.common import ids
from dispatcher.contract.environments import environment_of, is_system, public_id, stored_id
from dispatcher.contract.inputs import SYSTEM_CUSTOMER
from dispatcher.db.partitions import pruning
from dispatcher.db.rows import EVENT_UID, EXISTING_ENDPOINT, EndpointHealth, EndpointRow
from dispatcher.db.statements import has_name
from dispatcher.db.tables import customers, endpoints, events
from dispatcher.engine.routing import Draft
from dispatcher.engine.states import Settled

CHANNEL = "svix"
_FAILING_AFTER_TRIES = 4
_ANY_LISTENER = (
    select(endpoints.c.id)
    .where(
        endpoints.c.customer_id == bindparam("system"),
        EXISTING_ENDPOINT,
        has_name(endpoints.c.channels, CHANNEL),
    )
    .limit(1)
)
_NAMES = select(endpoints.c.customer_id, customers.c.app_id, customers.c.uid, endpoints.c.uid).join(customers)


def about_endpoint(
    connection: Connection, event_type: str, endpoint: EndpointRow | EndpointHealth, **details: Any
) -> list[Draft]:
    is_wanted = _has_listener(connection, environment_of(endpoint.customer_id))
    return _about(connection, event_type, endpoint.id, details) if is_wanted else []


def about_attempts(connection: Connection, settled: Sequence[Settled]) -> list[Draft]:
    # Once for each environment, however many attempts there are.
    is_wanted = cache(partial(_has_listener, connection))
    notable = [
        (each, milestone)
        for each in settled
        if (milestone := _milestone(each))
        and is_wanted(environment_of(each.attempt.lease.delivery.customer_id))
    ]
    drafts = []
    for each, milestone in notable:
        attempt, delivery = each.attempt, each.attempt.lease.delivery
        with pruning.within(connection, [delivery.partition_key]):
            uid = connection.scalar(select(EVENT_UID).where(events.c.id == delivery.event_id))
        details = {
            "msgId": public_id(delivery.event_id),
            "msgEventId": uid,
            "lastAttempt": {
                "id": attempt.id,
                "responseStatusCode": attempt.outcome.response.status_code or 0,
                "timestamp": ids.created_at(attempt.id),
            },
        }
        drafts += _about(connection, f"message.attempt.{milestone}", delivery.endpoint_id, details)
    return drafts


def about_task(connection: Connection, customer_id: str, **data: Any) -> list[Draft]:
    is_wanted = _has_listener(connection, environment_of(customer_id))
    return [_draft("background_task.finished", customer_id, [], data)] if is_wanted else []


def _has_listener(connection: Connection, environment: str) -> bool:
    return bool(connection.scalar(_ANY_LISTENER, {"system": stored_id(environment, SYSTEM_CUSTOMER)}))


def _milestone(settled: Settled) -> str | None:
    tries = settled.attempt.lease.delivery.tries + 1
    if settled.attempt.outcome.is_success:
        return "recovered" if tries > _FAILING_AFTER_TRIES else None
    if settled.has_just_failed:
        return "exhausted"
    return "failing" if tries == _FAILING_AFTER_TRIES and settled.status == "pending" else None


def _about(connection: Connection, event_type: str, endpoint_id: str, details: dict[str, Any]) -> list[Draft]:
    """Nothing about a deleted endpoint, whose customer may have been erased."""
    row = connection.execute(_NAMES.where(endpoints.c.id == endpoint_id, EXISTING_ENDPOINT)).first()
    if row is None or is_system(row.customer_id):
        return []
    customer_id, app_id, app_uid, endpoint_uid = (each and public_id(each) for each in row)
    names = {"appId": app_id or customer_id, "appUid": app_uid if app_id else app_uid or customer_id}
    data = names | {"endpointId": endpoint_id, "endpointUid": endpoint_uid} | details
    return [_draft(event_type, row.customer_id, [endpoint_id], data)]


def _draft(event_type: str, customer_id: str, others: list[str], data: dict[str, Any]) -> Draft:
    references = [public_id(customer_id), *others]
    event = new_event(SYSTEM_CUSTOMER, event_type, references=references, id_prefix="msg", channels=[CHANNEL])
    payload = msgspec.json.encode({"type": event_type, "data": data})
    return Draft(environment_of(customer_id), event, {None: payload}, traceparent=None)
