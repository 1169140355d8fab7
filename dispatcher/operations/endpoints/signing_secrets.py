"""Revealing, rotating and ending an endpoint's signing secrets."""

from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Connection

from dispatcher.common import clock
from dispatcher.contract import signing
from dispatcher.contract.inputs import Rotation
from dispatcher.db.rows import EndpointRow
from dispatcher.db.tables import endpoints
from dispatcher.destinations import credentials
from dispatcher.destinations.credentials import Credentials
from dispatcher.engine import audit
from dispatcher.engine.access import Actor, Permission
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints.endpoints import find_endpoint, require_unchanged, view
from dispatcher.views import Endpoint, EndpointSecret


def reveal(
    services: Services, actor: Actor, endpoint_id: str, *, is_recorded: bool = False
) -> EndpointSecret:
    """`is_recorded` is for a page that shows what its form has just revealed."""
    with services.database.write() as connection:
        row = find_endpoint(connection, actor, endpoint_id, "secrets")
        if not is_recorded:
            audit.record_endpoint(connection, actor, "secret.revealed", row)
    secrets = credentials.decrypt(services.encryptor, row.credentials)
    return EndpointSecret(signing.verification_key(secrets.secret))


def rotate(
    services: Services, actor: Actor, endpoint_id: str, rotation: Rotation, seen: datetime | None = None
) -> EndpointSecret:
    with services.database.write() as connection:
        permission: Permission = "secrets" if rotation.secret else "manage"
        row = find_endpoint(connection, actor, endpoint_id, permission, lock=True)
        require_unchanged(row, seen)
        secrets = credentials.decrypt(services.encryptor, row.credentials)
        secrets = secrets.rotated(credentials.secret_for(secrets.scheme, rotation.secret), rotation.overlap)
        _store(services, connection, row, secrets)
        audit.record_endpoint(connection, actor, "secret.rotated", row, after={"overlap": rotation.overlap})
    return EndpointSecret(signing.verification_key(secrets.secret) if actor.can("secrets") else None)


def expire(services: Services, actor: Actor, endpoint_id: str, seen: datetime | None = None) -> Endpoint:
    """Ends a rotation's overlap now. The newest secret stays."""
    with services.database.write() as connection:
        row = find_endpoint(connection, actor, endpoint_id, "manage", lock=True)
        secrets = credentials.decrypt(services.encryptor, row.credentials)
        if ended := len(secrets.still_retiring()):
            require_unchanged(row, seen)
            _store(services, connection, row, replace(secrets, retiring=()))
            audit.record_endpoint(connection, actor, "secret.expired", row, after={"count": ended})
        return view(services, actor, find_endpoint(connection, actor, endpoint_id, "manage"))


def _store(services: Services, connection: Connection, row: EndpointRow, secrets: Credentials) -> None:
    values = {"credentials": secrets.encrypt(services.encryptor), "updated_at": clock.now()}
    connection.execute(endpoints.update().where(endpoints.c.id == row.id), values)
