"""The names that a product gives its events: their own ids, idempotency keys and uids.

A unique index covers one partition only, and these names tell no time. So on PostgreSQL each has a row in one
narrow table, which keeps it unique and says where its event is. An event with none of them costs no row.
"""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from sqlalchemy import Connection, false, or_, select

from dispatcher.db.partitions import layout
from dispatcher.db.statements import among, starts_with
from dispatcher.db.tables import event_keys

# In characters, which fill a row without padding. Among a billion names, the chance that two share these
# 90 bits is under one in a billion.
_LENGTH, _OF_NAME = 15, 6
_AT_ONCE = 2000
_FIND = select(event_keys).where(among(event_keys.c.digest, "digests"))


def digest(kind: Literal["id", "key", "uid"], name: str, customer_id: str = "") -> str:
    """It starts with a digest of the name alone, for a search that knows no customer."""
    return _digest(name, _OF_NAME) + _digest(f"{kind} {name} {customer_id}", _LENGTH - _OF_NAME)


def digests(event_id: str | None, customer_id: str, key: str | None, uid: str | None) -> Iterator[str]:
    """Of each name that is given. The ids are stored ones."""
    if event_id:
        yield digest("id", event_id)
    if key:
        yield digest("key", key, customer_id)
    if uid:
        yield digest("uid", uid, customer_id)


def find(connection: Connection, wanted: Iterable[str]) -> dict[str, int]:
    """Their events' partition keys, by digest. An event may have gone with its partition a moment ago."""
    if not layout.is_partitioned(connection) or not (wanted := list(wanted)):
        return {}
    return {row.digest: row.partition_key for row in connection.execute(_FIND, {"digests": wanted})}


def search(connection: Connection, names: Sequence[str], customer_id: str | None) -> list[int]:
    """The partition keys of the events with such an idempotency key or uid, of one customer or of all."""
    if customer_id:
        wanted = (it for each in names for it in digests(None, customer_id, each, each))
        return list(find(connection, wanted).values())
    if not layout.is_partitioned(connection):
        return []
    named = or_(false(), *(starts_with(event_keys.c.digest, _digest(each, _OF_NAME)) for each in names))
    return list(connection.scalars(select(event_keys.c.partition_key).where(named)))


def free(connection: Connection, freed: Iterable[str], of_keys: Iterable[int]) -> None:
    """Not if another event than those of these partition keys has taken the name meanwhile."""
    if (keys := set(map(abs, of_keys))) and layout.is_partitioned(connection):
        # The sum keeps the planner off the index for expiry.
        theirs = among(event_keys.c.digest, freed), (event_keys.c.partition_key + 0).in_(keys)
        connection.execute(event_keys.delete().where(*theirs))


def free_some_before(key: int, connection: Connection) -> bool:
    """Returns whether to call again."""
    its_key = event_keys.c.partition_key
    old = select(its_key).where(its_key.between(1, key - 1)).order_by(its_key)
    # By a range, since locking the rows first would double what they write to the WAL.
    last = connection.scalar(old.offset(_AT_ONCE).limit(1))
    connection.execute(event_keys.delete().where(its_key.between(1, last or key - 1)))
    return last is not None


def _digest(text: str, length: int) -> str:
    return base64.b64encode(hashlib.sha256(text.encode(errors="replace")).digest()).decode()[:length]
