"""The key that encrypts every stored secret: checking it at the start, and rotating it."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, func, or_, select

from dispatcher.common import pacing
from dispatcher.common.errors import Conflict
from dispatcher.contract.text import plural
from dispatcher.db.encrypted import Unreadable, is_encrypted
from dispatcher.db.import_tables import imports
from dispatcher.db.statements import among, update_many, upsert
from dispatcher.db.tables import attempts, endpoints, events, grants, state
from dispatcher.engine import audit
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints.stored_urls import DIGEST_KEY

_KEY_CHECK = "secret_key_check"
_ROWS_AT_ONCE = 200
_BYTES_AT_ONCE = 4 << 20


class Reencrypted(NamedTuple):
    endpoints: int
    events: int
    attempts: int


def require_right_key(services: Services) -> None:
    """Stops a process whose key opens nothing, before it can fail deliveries for that reason."""
    with services.database.write() as connection:
        row = {"name": _KEY_CHECK, "value": services.encryptor.encrypt(b"")}
        connection.execute(upsert(connection, state).on_conflict_do_nothing(), row)
        services.encryptor.decrypt(
            connection.scalars(select(state.c.value).where(state.c.name == _KEY_CHECK)).one()
        )


def reencrypt_all(services: Services, actor: Actor) -> Reencrypted:
    """Encrypts everything again with the first key, after which the others can be dropped.

    Plain payloads and responses are encrypted if the setting is on. None is ever decrypted.
    """
    actor.require("administer")
    require_right_key(services)
    encryptor = services.encryptor
    count = _reencrypt(services, endpoints.c.credentials)
    _reencrypt(services, grants.c.tokens)
    _reencrypt(services, imports.c.state)
    with closing(Services(replace(services.settings, encrypt_payloads=True))) as encrypting:
        reencrypt_log = partial(_reencrypt_log, encrypting, services.settings.encrypt_payloads)
        payloads = reencrypt_log(events.c.data)
        responses = attempts.c["response_body", "response_headers", "error_detail"]
        exchanges = reencrypt_log(
            *attempts.c["request_body", "transformed_url", "transformed_headers"], *responses
        )
    if unreadable := [row_id for done in (payloads, exchanges) for row_id in done.unreadable]:
        raise Conflict(
            f"No key in DISPATCHER_SECRET_KEY opens {plural(len(unreadable), 'row')}, the first"
            f" {unreadable[0]}. Add the key that wrote them and run this again, or erase their events' data."
            " The rest is done."
        )
    done = Reencrypted(count, payloads.rewritten, exchanges.rewritten)
    with services.database.write() as connection:
        connection.execute(
            state.update().where(state.c.name == _KEY_CHECK), {"value": encryptor.encrypt(b"")}
        )
        digest_key = state.c.name == DIGEST_KEY
        if stored := connection.scalar(select(state.c.value).where(digest_key)):
            connection.execute(
                state.update().where(digest_key), {"value": encryptor.encrypt(encryptor.decrypt(stored))}
            )
        audit.record(connection, actor, "secret_key.rotated", after=done._asdict())
    return done


def _reencrypt(services: Services, column: Column[str]) -> int:
    encryptor, key = services.encryptor, column.table.c.id
    done: list[str] = []

    def reencrypt_chunk(connection: Connection) -> int:
        chunk = select(key, column).where(column != "", key > (done[-1] if done else "")).order_by(key)
        rows = connection.execute(chunk.limit(_ROWS_AT_ONCE).with_for_update(key_share=True)).all()
        update_many(
            connection,
            column.table,
            [{"id": row_id, column.key: encryptor.encrypt(encryptor.decrypt(text))} for row_id, text in rows],
        )
        done.extend(row.id for row in rows)
        return len(rows)

    services.database.in_chunks(reencrypt_chunk)
    return len(done)


class _Progress(NamedTuple):
    rewritten: int
    unreadable: list[str]


def _reencrypt_log(encrypting: Services, with_plain: bool, *columns: Column[Any]) -> _Progress:
    """Reading decrypts and writing encrypts. Rows that are done are passed over, so it can be interrupted."""
    key, header = columns[0].table.c.id, encrypting.cipher.header
    is_stale = or_(*(~is_encrypted(each, header) & (is_encrypted(each) | with_plain) for each in columns))
    stale = select(key, func.coalesce(func.length(columns[0]), 0)).where(is_stale).order_by(key)
    count, unreadable, cursor = 0, list[str](), ""
    while True:
        with encrypting.database.read() as connection:
            sizes = dict(connection.execute(stale.where(key > cursor).limit(_ROWS_AT_ONCE)).all())
        if not sizes:
            return _Progress(count - len(unreadable), unreadable)
        for chunk in pacing.chunks(sizes.items(), _BYTES_AT_ONCE):
            unreadable += encrypting.database.transact(partial(_rewrite, columns, chunk))
        count, cursor = count + len(sizes), max(sizes)


def _rewrite(columns: tuple[Column[Any], ...], row_ids: list[str], connection: Connection) -> list[str]:
    """Returns the rows that no key opens. The lock keeps it from undoing an erasure."""
    table = columns[0].table
    reading = select(table.c.id, *columns).where(among(table.c.id, row_ids)).order_by(table.c.id)
    rows = [dict(row) for row in connection.execute(reading.with_for_update(key_share=True)).mappings()]
    update_many(connection, table, rows)
    return [row["id"] for row in rows if any(isinstance(value, Unreadable) for value in row.values())]
