"""API keys: making, listing, revoking and checking them."""

import hmac
from datetime import datetime

from sqlalchemy import Connection, bindparam, exists, select

from dispatcher.base import clock, ids, tokens
from dispatcher.base.errors import Conflict, Invalid, Unauthenticated
from dispatcher.contract.inputs import NewKey
from dispatcher.core import audit, customers
from dispatcher.core.access import Actor, find
from dispatcher.services import Services
from dispatcher.store.records import Record
from dispatcher.store.tables import api_keys, endpoints, events
from dispatcher.views import ApiKey

PREFIX = "dsk"
_LIVE_KEY = select(api_keys.c.name, api_keys.c.scope, api_keys.c.customer_id).where(
    api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None)
)


class _KeyRow(Record, frozen=True):
    table = api_keys

    id: str
    name: str
    scope: str
    customer_id: str | None
    hint: str
    created_at: datetime
    revoked_at: datetime | None


def create(services: Services, actor: Actor, new: NewKey, token: str | None = None) -> tuple[ApiKey, str]:
    """The key's record, and the key itself, which cannot be shown again. One `token` makes one key."""
    actor.require("administer")
    if (new.scope == "customer") != (new.customer is not None):
        raise Invalid("goes with the scope `customer`, and only with it.", field="customer")
    token = token or tokens.new(PREFIX)
    values = {
        "id": ids.new("key"),
        "name": new.name,
        "scope": new.scope,
        "customer_id": new.customer,
        "digest": tokens.digest(token),
        "hint": f"{token[:8]}…",
        "created_at": clock.now(),
    }

    def work(connection: Connection) -> ApiKey:
        if earlier := _KeyRow.first(
            connection, _KeyRow.select().where(api_keys.c.digest == values["digest"])
        ):
            if (earlier.name, earlier.scope, earlier.customer_id) != (new.name, new.scope, new.customer):
                raise Conflict(
                    "This form has made a key already. Send it again to make another.", code="changed"
                )
            return _view(earlier)
        customers.ensure(connection, [new.customer] if new.customer else [])
        key = _view(_KeyRow.one(connection, api_keys.insert().returning(*_KeyRow.columns()), values))
        after = {"name": key.name, "scope": key.scope}
        audit.record(connection, actor, "key.created", customer=key.customer, target=key.id, after=after)
        return key

    return services.database.transact(work), token


def warning(services: Services, actor: Actor, token: str) -> str | None:
    """A customer exists from its first use, so a key for a mistyped one is made without complaint."""
    its = select(api_keys.c.customer_id).where(
        api_keys.c.digest == tokens.digest(token),
        ~exists().where(endpoints.c.customer_id == api_keys.c.customer_id),
        ~exists().where(events.c.customer_id == api_keys.c.customer_id),
    )
    actor.require("administer")
    with services.database.read() as connection:
        customer = connection.scalar(its)
    return (
        customer and f"The customer {customer} has no endpoint or event. If the id is wrong, revoke the key."
    )


def list_keys(services: Services, actor: Actor) -> list[ApiKey]:
    actor.require("administer")
    with services.database.read() as connection:
        return [
            _view(row) for row in _KeyRow.all(connection, _KeyRow.select().order_by(api_keys.c.id.desc()))
        ]


def revoke(services: Services, actor: Actor, key_id: str) -> None:
    actor.require("administer")
    with services.database.write() as connection:
        key = find(connection, actor, _KeyRow, key_id, lock=True)
        if key.revoked_at is None:
            connection.execute(api_keys.update().where(api_keys.c.id == key_id), {"revoked_at": clock.now()})
            audit.record(connection, actor, "key.revoked", customer=key.customer_id, target=key_id)


def authenticate(services: Services, token: str) -> Actor:
    """Not cached, so a revoked key stops working at once in every process."""
    digest = tokens.digest(token)
    if services.settings.api_key and hmac.compare_digest(digest, tokens.digest(services.settings.api_key)):
        return Actor("key:DISPATCHER_API_KEY", "admin")
    with services.database.read() as connection:
        key = connection.execute(_LIVE_KEY, {"digest": digest}).first()
    if key is None:
        raise Unauthenticated("This API key is unknown or revoked. Make one with `dispatcher keys create`.")
    return Actor(f"key:{key.name}", key.scope, key.customer_id)


def _view(row: _KeyRow) -> ApiKey:
    return row.to(ApiKey, customer=row.customer_id)
