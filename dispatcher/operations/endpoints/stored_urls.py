"""How an endpoint's URL is stored, since it may be all that it takes to post there.

The column `url` is masked, and the encrypted credentials hold the whole of one that has a mask. Two URLs
that are masked alike are told apart by `url_digest`, which stays when the endpoint is deleted.
"""

import hmac
import os

from sqlalchemy import Connection, select

from dispatcher.common.encryption import Encryptor
from dispatcher.contract.masking import mask_url
from dispatcher.db.statements import upsert
from dispatcher.db.tables import state
from dispatcher.engine.access import Actor

# A plain hash of a short token could be reversed. This key is stored, so it outlasts the secret key.
DIGEST_KEY = "url_digest_key"
_STORED_KEY = select(state.c.value).where(state.c.name == DIGEST_KEY)


def columns(connection: Connection, encryptor: Encryptor, url: str) -> dict[str, str | None]:
    if mask_url(url) != url and not connection.scalar(_STORED_KEY):
        row = {"name": DIGEST_KEY, "value": encryptor.encrypt(os.urandom(32))}
        connection.execute(upsert(connection, state).on_conflict_do_nothing(), row)
    return {"url": mask_url(url), "url_digest": digest(connection, encryptor, url)}


def digest(connection: Connection, encryptor: Encryptor, url: str) -> str | None:
    """None if the URL has nothing to mask."""
    key = mask_url(url) != url and connection.scalar(_STORED_KEY)
    return hmac.new(encryptor.decrypt(key), url.encode(), "sha256").hexdigest()[:32] if key else None


def shown(reader: Actor, url: str) -> str:
    return url if reader.can("secrets") else mask_url(url)
