"""Revealing and rotating an endpoint's signing secret, and rotating the key that encrypts them all."""

from sqlalchemy import Connection, select

from dispatcher.base import clock
from dispatcher.contract import signing
from dispatcher.contract.inputs import Rotation
from dispatcher.core import audit
from dispatcher.core.access import Actor, find
from dispatcher.operations.endpoints import EXISTING
from dispatcher.rules import credentials
from dispatcher.services import Services
from dispatcher.store.statements import update_many, upsert
from dispatcher.store.tables import endpoints, state
from dispatcher.views import EndpointSecret

_KEY_CHECK = "secret_key_check"
_RESEAL_AT_ONCE = 200


def reveal(services: Services, actor: Actor, endpoint_id: str) -> EndpointSecret:
    with services.database.write() as connection:
        row = find(connection, actor, endpoints, endpoint_id, EXISTING)
        actor.require("secrets")
        audit.record(connection, actor, "secret.revealed", customer=row.customer_id, target=row.id)
    return EndpointSecret(
        signing.verification_key(credentials.unseal(services.vault, row.credentials).secret)
    )


def rotate(services: Services, actor: Actor, endpoint_id: str, rotation: Rotation) -> EndpointSecret:
    with services.database.write() as connection:
        row = find(connection, actor, endpoints, endpoint_id, EXISTING, lock=True)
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


def require_right_key(services: Services) -> None:
    """Stops a process whose key opens nothing, before it can fail deliveries for that reason."""
    with services.database.write() as connection:
        row = {"name": _KEY_CHECK, "value": services.vault.seal(b"")}
        connection.execute(upsert(connection, state).on_conflict_do_nothing(), row)
        services.vault.unseal(
            connection.scalars(select(state.c.value).where(state.c.name == _KEY_CHECK)).one()
        )


def reseal_all(services: Services, actor: Actor) -> int:
    """Encrypts every secret again with the first key, after which the others can be dropped."""
    actor.require("administer")
    require_right_key(services)
    vault = services.vault
    resealed: list[str] = []

    def reseal_chunk(connection: Connection) -> int:
        chunk = EXISTING.where(endpoints.c.id > (resealed[-1] if resealed else "")).order_by(endpoints.c.id)
        rows = connection.execute(chunk.limit(_RESEAL_AT_ONCE).with_for_update(key_share=True)).all()
        changes = [{"id": row.id, "credentials": vault.seal(vault.unseal(row.credentials))} for row in rows]
        update_many(connection, endpoints, changes)
        resealed.extend(row.id for row in rows)
        return len(rows)

    services.database.in_chunks(reseal_chunk)
    with services.database.write() as connection:
        connection.execute(state.update().where(state.c.name == _KEY_CHECK), {"value": vault.seal(b"")})
        audit.record(connection, actor, "secret_key.rotated", after={"endpoints": len(resealed)})
    return len(resealed)
