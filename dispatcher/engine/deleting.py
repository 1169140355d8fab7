"""Deletes an endpoint: on request, with its integration key, or because an integration answered 410."""

from msgspec.structs import asdict
from sqlalchemy import Connection, select

from dispatcher.common import clock
from dispatcher.contract.masking import mask_url
from dispatcher.db.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.db.tables import endpoints
from dispatcher.destinations import credentials
from dispatcher.destinations.credentials import Credentials
from dispatcher.engine import audit, oauth_tokens
from dispatcher.engine.access import Actor
from dispatcher.engine.health import Health
from dispatcher.engine.services import Services


def delete_endpoint(services: Services, connection: Connection, actor: Actor, endpoint_id: str) -> None:
    """Its secrets are destroyed, and its row stays for the history that names it.

    The caller has locked it. Workers cancel its backlog, unless the caller does that first.
    """
    its = endpoints.c.id == endpoint_id
    row = EndpointRow.one(connection, EndpointRow.select().where(its))
    gone = {"status": "deleted", "status_since": clock.now(), "credentials": "", **asdict(Health())}
    released = dict.fromkeys(["idempotency_key", "uid", "poll_digest"])
    connection.execute(endpoints.update().where(its), gone | released)
    secrets = credentials.decrypt(services.encryptor, row.credentials)
    forget_unused_token(services, connection, row.customer_id, secrets)
    before = {"url": mask_url(row.url), "status": row.status}
    audit.record_endpoint(connection, actor, "endpoint.deleted", row, before=before)


def forget_unused_token(
    services: Services, connection: Connection, customer_id: str, before: Credentials
) -> None:
    """After an endpoint's row has changed. Another of theirs may follow the same refresh token."""
    if before.oauth2 is None:
        return
    theirs = select(endpoints.c.credentials).where(endpoints.c.customer_id == customer_id, EXISTING_ENDPOINT)
    clients = [credentials.decrypt(services.encryptor, each).oauth2 for each in connection.scalars(theirs)]
    name = oauth_tokens.name_of(customer_id, before.oauth2)
    if name not in {oauth_tokens.name_of(customer_id, each) for each in clients if each}:
        oauth_tokens.forget(connection, name)
