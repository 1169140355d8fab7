"""Revealing and rotating an endpoint's signing secret."""

from dispatcher.base import clock
from dispatcher.contract import signing
from dispatcher.contract.inputs import Rotation
from dispatcher.core import audit
from dispatcher.core.access import Actor, find
from dispatcher.rules import credentials
from dispatcher.services import Services
from dispatcher.store.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.store.tables import endpoints
from dispatcher.views import EndpointSecret


def reveal(services: Services, actor: Actor, endpoint_id: str) -> EndpointSecret:
    with services.database.write() as connection:
        row = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
        actor.require("secrets")
        audit.record(connection, actor, "secret.revealed", customer=row.customer_id, target=row.id)
    return EndpointSecret(
        signing.verification_key(credentials.unseal(services.vault, row.credentials).secret)
    )


def rotate(services: Services, actor: Actor, endpoint_id: str, rotation: Rotation) -> EndpointSecret:
    with services.database.write() as connection:
        row = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT, lock=True)
        actor.require("secrets" if rotation.secret else "manage")
        secrets = credentials.unseal(services.vault, row.credentials)
        secrets = secrets.rotated(credentials.secret_for(secrets.scheme, rotation.secret), rotation.overlap)
        values = {"credentials": secrets.seal(services.vault), "updated_at": clock.now()}
        connection.execute(endpoints.update().where(endpoints.c.id == row.id), values)
        after = {"overlap": rotation.overlap}
        audit.record(
            connection, actor, "secret.rotated", customer=row.customer_id, target=row.id, after=after
        )
    return EndpointSecret(signing.verification_key(secrets.secret) if actor.can("secrets") else None)
