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

_AT_ONCE = 2000
_FIND = select(event_keys).where(among(event_keys.c.digest, "digests"))


def digest(kind: Literal["id", "key", "uid"], name: str, customer_id: str = "") -> str:
    """It starts with a digest of the name alone, for a search that knows no customer."""
    return _digest(name) + _digest(f"{kind} {name} {customer_id}")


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
    named = or_(false(), *(starts_with(event_keys.c.digest, _digest(each)) for each in names))
    return list(connection.scalars(select(event_keys.c.partition_key).where(named)))


def free(connection: Connection, freed: Iterable[str], of_keys: Iterable[int]) -> None:
    """Not if another event than those of these partition keys has taken the name meanwhile."""
    if (keys := set(map(abs, of_keys))) and layout.is_partitioned(connection):
        # The sum keeps the planner off the index for expiry.
        theirs = among(event_keys.c.digest, freed), (event_keys.c.partition_key + 0).in_(keys)
        connection.execute(event_keys.delete().where(*theirs))


def free_some_before(key: int, connection: Connection) -> bool:
    """Returns whether to call again."""
    old = select(event_keys.c.digest).where(event_keys.c.partition_key.between(1, key - 1))
    chunk = old.order_by(event_keys.c.partition_key).limit(_AT_ONCE).with_for_update(skip_locked=True)
    found = connection.scalars(chunk).all()
    connection.execute(event_keys.delete().where(among(event_keys.c.digest, found)))
    return len(found) == _AT_ONCE


def _digest(text: str) -> str:
    """Eleven characters, so that a row's two fill its index entry without padding."""
    short = hashlib.sha256(text.encode(errors="replace")).digest()[:9]
    return base64.b64encode(short).decode()[:11]
