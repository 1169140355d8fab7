"""The key that encrypts every stored secret: checking it at the start, and rotating it."""

from sqlalchemy import Connection, select

from dispatcher.core import audit
from dispatcher.core.access import Actor
from dispatcher.services import Services
from dispatcher.store.rows import EXISTING_ENDPOINT
from dispatcher.store.statements import update_many, upsert
from dispatcher.store.tables import endpoints, state

_KEY_CHECK = "secret_key_check"
_RESEAL_AT_ONCE = 200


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
        later = endpoints.c.id > (resealed[-1] if resealed else "")
        chunk = (
            select(*endpoints.c["id", "credentials"]).where(EXISTING_ENDPOINT, later).order_by(endpoints.c.id)
        )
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
