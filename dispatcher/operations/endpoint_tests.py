"""Sends a test event to one endpoint, whatever it subscribes to."""

from dispatcher.base.errors import Conflict
from dispatcher.contract import documents
from dispatcher.contract.inputs import TestEvent
from dispatcher.core import audit, routing, schedule
from dispatcher.core.access import Actor, find
from dispatcher.operations import catalog
from dispatcher.services import Services
from dispatcher.store.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.views import Event

_DEFAULT_DATA = b'{"message":"This is a test event."}'


def send(services: Services, actor: Actor, endpoint_id: str, test: TestEvent) -> Event:
    with services.database.write() as connection:
        endpoint = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT, lock=True)
        actor.require("manage")
        if code := schedule.refusal(endpoint.status):
            raise Conflict(schedule.REFUSALS[code], code=code)
        data = bytes(test.data) or catalog.example_of(connection, test.type) or _DEFAULT_DATA
        documents.check_depth(data, "data")
        event = routing.new_event(endpoint.customer_id, test.type, test=True)
        offer = routing.store(connection, [routing.Draft(event, data, only_to=endpoint_id)])
        after = {"event": event.id, "type": event.type}
        audit.record(
            connection, actor, "endpoint.tested", customer=event.customer, target=endpoint_id, after=after
        )
    services.queues.offer(offer)
    return event
