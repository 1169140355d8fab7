"""A link or a poll token works only while whoever made it does, so that revoking a key takes all back.

Its `maker` is a key's id, a staff account's id, or a hash of DISPATCHER_API_KEY. A portal visit passes on
its link's. What a command made has none. Keys have none either: a key must be able to make its successor.
"""

import hashlib
from functools import cache

from sqlalchemy import Column, ColumnElement, bindparam, exists, or_

from dispatcher.common import clock
from dispatcher.db.columns import Timestamp
from dispatcher.db.sign_in_tables import staff_accounts
from dispatcher.db.tables import api_keys

KEY_IS_LIVE = api_keys.c.revoked_at.is_(None) & or_(
    api_keys.c.expires_at.is_(None),
    api_keys.c.expires_at > bindparam("checked_at", callable_=clock.now, type_=Timestamp()),
)


@cache
def of_configured_key(key: str) -> str:
    """A slow hash, since a person chose this key and it may be guessable."""
    return hashlib.scrypt(key.encode(), salt=b"DISPATCHER_API_KEY", n=1 << 14, r=8, p=1, dklen=16).hex()


@cache
def is_live(maker: Column[str], configured_key: str | None) -> ColumnElement[bool]:
    admins = staff_accounts.alias()
    return or_(
        maker.is_(None),
        *([maker == of_configured_key(configured_key)] if configured_key else []),
        exists().where(api_keys.c.id == maker, KEY_IS_LIVE),
        exists().where(admins.c.id == maker, admins.c.role == "admin"),
    )
