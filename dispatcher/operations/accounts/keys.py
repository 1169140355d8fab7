"""API keys: creating, listing, revoking and checking them."""

import hashlib
import hmac
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

from cachetools import TTLCache
from sqlalchemy import Column, ColumnElement, Connection, bindparam, exists, func, or_, select

from dispatcher.common import clock, ids, tokens
from dispatcher.common.errors import Conflict, Invalid, Unauthenticated, Unavailable
from dispatcher.contract.administration import NewKey
from dispatcher.contract.inputs import PageQuery
from dispatcher.db import paging
from dispatcher.db.columns import Timestamp
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.records import Record
from dispatcher.db.statements import among, unindexed
from dispatcher.db.tables import api_keys, audit_log, endpoints, events, staff_accounts
from dispatcher.engine import audit, customers
from dispatcher.engine.access import Actor, find
from dispatcher.engine.services import Services
from dispatcher.views import ApiKey, Page

PREFIX = "dsk"
_RECORD_USE_EVERY = 60
_LATEST_EXPIRY_YEARS = 100
_IS_LIVE = api_keys.c.revoked_at.is_(None) & or_(
    api_keys.c.expires_at.is_(None),
    api_keys.c.expires_at > bindparam("checked_at", callable_=clock.now, type_=Timestamp()),
)
_LIVE_KEYS = select(*api_keys.c["id", "digest", "name", "scope", "customer_id"]).where(
    among(api_keys.c.digest, "digests"), _IS_LIVE
)
_CREATOR = select(audit_log.c.actor).where(
    audit_log.c.target == api_keys.c.id, unindexed(audit_log.c.action == "key.created")
)
_POLL_TOKENS = (
    select(endpoints.c.poll_maker, func.count())
    .where(endpoints.c.poll_digest.is_not(None))
    .group_by(endpoints.c.poll_maker)
)


class _KeyRow(Record, frozen=True):
    table = api_keys
    computed = {"created_by": _CREATOR.limit(1).scalar_subquery()}

    id: str
    name: str
    scope: str
    customer_id: str | None
    hint: str
    created_at: datetime
    revoked_at: datetime | None
    expires_at: datetime | None
    last_used_at: datetime | None
    created_by: str | None


def create(services: Services, actor: Actor, new: NewKey, token: str | None = None) -> tuple[ApiKey, str]:
    """The key's record, and the key itself, which cannot be shown again. One `token` makes one key."""
    actor.require("administer")
    scope = new.checked_scope()
    if new.expires_at and not clock.now() < new.expires_at < clock.after(_LATEST_EXPIRY_YEARS * 366 * 86400):
        raise Invalid(f"must be in the future, by at most {_LATEST_EXPIRY_YEARS} years.", field="expires_at")
    token = token or tokens.new(PREFIX)
    key_id, expires_at = ids.new("key"), new.expires_at and new.expires_at.astimezone(UTC)
    values = {
        "id": key_id,
        "name": new.name,
        "scope": scope,
        "customer_id": new.customer,
        "digest": tokens.digest(token),
        "hint": f"{token[:8]}…",
        "created_at": clock.now(),
        "expires_at": expires_at,
    }
    its = _KeyRow.select().where(api_keys.c.digest == values["digest"])

    def work(connection: Connection) -> ApiKey:
        if earlier := _KeyRow.first(connection, its):
            if (earlier.name, earlier.scope, earlier.customer_id) != (new.name, scope, new.customer):
                raise Conflict(
                    "This form has made a key already. Send it again to make another.", code="changed"
                )
            return _view(earlier)
        customers.ensure(connection, [new.customer] if new.customer else [])
        connection.execute(api_keys.insert(), values)
        _record(connection, actor, "key.created", _KeyRow.one(connection, its), expires_at=expires_at)
        return _view(_KeyRow.one(connection, its))  # Read again, since `created_by` comes from that entry.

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
    newest_first = _KeyRow.select().order_by(api_keys.c.id.desc())
    with services.database.read() as connection:
        return [_view(row) for row in _KeyRow.all(connection, newest_first)]


def page(services: Services, actor: Actor, query: PageQuery) -> Page[ApiKey]:
    actor.require("administer")
    with services.database.read() as connection:
        return paging.page(connection, _KeyRow, _KeyRow.select(), [api_keys.c.id], query, _view)


def names_by_creator(services: Services, actor: Actor) -> dict[str | None, list[str]]:
    """The keys that still work. They outlast whoever made them, who may have kept a copy."""
    actor.require("administer")
    names: dict[str | None, list[str]] = {}
    live = _KeyRow.select().where(_IS_LIVE).order_by(api_keys.c.id)
    with services.database.read() as connection:
        for key in _KeyRow.all(connection, live):
            names.setdefault(key.created_by, []).append(key.name)
    return names


def poll_token_counts(services: Services, actor: Actor) -> dict[str, int]:
    """How many would end with each key, by its id."""
    actor.require("administer")
    with services.database.read() as connection:
        return dict(connection.execute(_POLL_TOKENS).all())


def revoke(services: Services, actor: Actor, key_id: str) -> int:
    """Returns how many poll tokens ended with it."""
    ended = poll_token_counts(services, actor).get(key_id, 0)
    with services.database.write() as connection:
        key = find(connection, actor, _KeyRow, key_id, lock=True)
        if key.revoked_at:
            return 0
        connection.execute(api_keys.update().where(api_keys.c.id == key_id), {"revoked_at": clock.now()})
        _record(connection, actor, "key.revoked", key, **({"poll_tokens_ended": ended} if ended else {}))
    return ended


@cache
def creator_is_live(creator: Column[str], configured_key: str | None) -> ColumnElement[bool]:
    """A link or a poll token works only while its creator does, so revoking a key ends all that it created.

    The column holds a key's id, a staff account's id, or a hash of DISPATCHER_API_KEY. A portal session
    passes on its link's creator. What a command created has none. Keys have none either, since a key must be
    able to create its successor.
    """
    admins = staff_accounts.alias()
    return or_(
        creator.is_(None),
        *([creator == _configured_key_id(configured_key)] if configured_key else []),
        exists().where(api_keys.c.id == creator, _IS_LIVE),
        exists().where(admins.c.id == creator, admins.c.role == "admin"),
    )


class ApiKeyAuth:
    """Keys are not cached, so a revoked one stops at once. Checks share a query, for `bench emit`."""

    def __init__(self, services: Services, gather: Callable[[], object] = lambda: None) -> None:
        self._services = services
        self._look_up = GroupCommit(self._read, gather=gather)
        self._recently_used: TTLCache[str, bool] = TTLCache(100_000, _RECORD_USE_EVERY)

    def authenticate(self, token: str) -> Actor:
        digest, configured = tokens.digest(token), self._services.settings.api_key
        if configured and hmac.compare_digest(digest, tokens.digest(configured)):
            return Actor("key:DISPATCHER_API_KEY", "admin", creator=_configured_key_id(configured))
        if actor := self._look_up(digest):
            return actor
        raise Unauthenticated(
            "This API key is unknown, expired or revoked. Make one with `dispatcher keys create`."
        )

    def _read(self, digests: list[str]) -> list[Actor | None]:
        with self._services.database.read() as connection:
            rows = connection.execute(_LIVE_KEYS, {"digests": set(digests)})
            found = {
                row.digest: Actor(f"key:{row.name}", row.scope, row.customer_id, creator=row.id)
                for row in rows
            }
        if unrecorded := [each for each in found if each not in self._recently_used]:
            self._recently_used.update(dict.fromkeys(unrecorded, True))
            # In a thread, so that no request waits for a write or fails with it.
            threading.Thread(target=self._record_use, args=[unrecorded], daemon=True).start()
        return [found.get(each) for each in digests]

    def _record_use(self, digests: list[str]) -> None:
        free = select(api_keys.c.id).where(among(api_keys.c.digest, digests))
        free = free.with_for_update(key_share=True, skip_locked=True).correlate(None)
        with suppress(Unavailable), self._services.database.write() as connection:
            connection.execute(
                api_keys.update().where(api_keys.c.id.in_(free)), {"last_used_at": clock.now()}
            )


@cache
def _configured_key_id(key: str) -> str:
    """A slow hash, since a person chose this key and it may be guessable."""
    return hashlib.scrypt(key.encode(), salt=b"DISPATCHER_API_KEY", n=1 << 14, r=8, p=1, dklen=16).hex()


def _record(connection: Connection, actor: Actor, action: str, key: _KeyRow, **details: object) -> None:
    which = {"name": key.name, "hint": key.hint, "scope": key.scope, "customer": key.customer_id}
    audit.record(connection, actor, action, customer=key.customer_id, target=key.id, after=which | details)


def _view(row: _KeyRow) -> ApiKey:
    return row.to(ApiKey, customer=row.customer_id)
