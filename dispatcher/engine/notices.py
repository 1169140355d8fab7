"""The dispatcher's own events, emitted for the customer `_system`."""

from typing import Any

import msgspec

from dispatcher.accepting import new_event
from dispatcher.contract.environments import environment_of, is_system, public_id
from dispatcher.contract.inputs import SYSTEM_CUSTOMER
from dispatcher.contract.masking import mask_url
from dispatcher.db.rows import EndpointHealth, Loaded
from dispatcher.engine.routing import Draft
from dispatcher.engine.states import State


def about_endpoint(event_type: str, endpoint: EndpointHealth, **details: Any) -> list[Draft]:
    url = mask_url(endpoint.url)
    return _notice(event_type, endpoint.customer_id, endpoint=endpoint.id, url=url, **details)


def about_failed_delivery(delivery: Loaded | State, cause: str | None, error: str | None) -> list[Draft]:
    return _notice(
        "delivery.failed",
        delivery.customer_id,
        endpoint=delivery.endpoint_id,
        delivery=delivery.id,
        event=public_id(delivery.event_id),
        type=delivery.type,
        cause=cause,
        error=error,
    )


def _notice(event_type: str, customer_id: str, /, **details: Any) -> list[Draft]:
    """Nothing about `_system`'s own endpoints and deliveries, or each notice could cause another."""
    if is_system(customer_id):
        return []
    data = {"customer": public_id(customer_id), **details}
    event = new_event(SYSTEM_CUSTOMER, event_type, references=[data["customer"], data["endpoint"]])
    return [Draft(environment_of(customer_id), event, {None: msgspec.json.encode(data)}, traceparent=None)]
