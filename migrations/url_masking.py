"""The rewrite of rows that revision 0013 asks for, and that revision 0017 runs.

It masks and encrypts URLs, and moves what may quote a payload to the columns that are erased with it.
Rows that an earlier release has rewritten already stay as they are.
"""

import hmac
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from dispatcher.common import clock
from dispatcher.common.encryption import Encryptor
from dispatcher.common.errors import Misconfigured
from dispatcher.common.logs import log
from dispatcher.contract.masking import mask_changed_url, mask_url, mask_urls_in, redactable_parts
from dispatcher.db import packed_headers
from dispatcher.db.columns import Json, Timestamp
from dispatcher.db.encrypted import CIPHERS, Cipher, Encrypted, EncryptedJson, EncryptedText, if_readable
from dispatcher.destinations import redaction
from dispatcher.migrations import chunks

_STATE = chunks.table("state", "name", "value")
_ENDPOINTS = chunks.table(
    "endpoints",
    *("id", "kind", "url", "url_digest", "credentials", "last_error"),
    filter=Json,
    updated_at=Timestamp,
)
_AUDIT = chunks.table("audit_log", "id", "target", before=Json, after=Json)
_EVENTS = chunks.table("events", "id", "customer_id", test=sa.Boolean, data=Encrypted)
_DELIVERIES = chunks.table("deliveries", "id", "endpoint_id", "last_error", erased=sa.Boolean)
_ATTEMPTS = chunks.table(
    "attempts",
    *("id", "delivery_id", "url", "method", "error", "error_code"),
    status_code=sa.Integer,
    packed_headers=sa.LargeBinary,
    **dict.fromkeys(["response_body", "error_detail", "transformed_url"], EncryptedText),
    **dict.fromkeys(["response_headers", "transformed_headers"], EncryptedJson),
)

_MASK = "***"
_OUR_HEADER = re.compile(r"accept|user-agent|content-type|(webhook|svix)-.*")
_BROKER_ERROR = (
    r"The (?:credentials for the [^()]+? were refused; check them"
    r"|credentials are not permitted to write to the [^()]+?; grant them that"
    r"|message is too large for the [^()]+?"
    r"|[^()]+? (?:does not exist; create it, or correct the URL|is throttled or full, so it is sent less"
    r"|routed the message to no queue; bind one to it|does not take this message"
    r"|did not confirm the message))"
)
_QUOTES = {
    re.compile(r"^(The endpoint redirected) to .*( \(\d{3}\), which is not followed\.)$"): r"\1\2",
    re.compile(r"^(The transformation failed(?: at line \d+)?): .*", re.DOTALL): r"\1.",
    re.compile(rf"^({_BROKER_ERROR}) \(.*\)\.$", re.DOTALL): r"\1.",
}
_BRACKETS = re.compile(r"""\.?\[\s*(?:(-?\d+|\*|)|"([^".]*)"|'([^'.]*)')\s*\]""")


def run(secret_keys: Sequence[str]) -> None:
    connection, encryptor = op.get_bind(), Encryptor(secret_keys)
    state: dict[str, str] = dict(connection.execute(sa.select(_STATE)).all())
    if "masking_old_rows" not in state:
        return
    if not secret_keys:
        raise Misconfigured(
            "is needed to encrypt the stored URLs. Set it to the key that `web` and `worker` use.",
            field="DISPATCHER_SECRET_KEY",
        )
    if "secret_key_check" in state:
        encryptor.decrypt(state["secret_key_check"])
    if not (digest_key := state.get("url_digest_key")):
        digest_key = encryptor.encrypt(os.urandom(32))
        connection.execute(_STATE.insert(), {"name": "url_digest_key", "value": digest_key})
    # Every process that encrypted payloads wrote this row.
    CIPHERS[connection.dialect] = Cipher(encryptor, "older_workers_fenced" in state)

    key = encryptor.decrypt(digest_key)
    _rewrite(_ENDPOINTS, lambda row: _endpoint(row) | _endpoint_url(encryptor, key, row))
    _rewrite(_AUDIT, _audit_entry)
    # The concatenation keeps the planner on the range of ids.
    _rewrite(_EVENTS, _notice, _EVENTS.c.customer_id + "" == "_system", ~_EVENTS.c.test)
    _rewrite_attempts()


def _rewrite(table: sa.TableClause, change: Callable[[Any], dict[str, Any]], *conditions: Any) -> None:
    for rows in chunks.read(table, sa.select(table).where(*conditions)):
        chunks.update(table, ((row.id, change(row)) for row in rows))


def _without_quotes(error: str | None) -> str | None:
    for quoting, plain in _QUOTES.items():
        error = error and quoting.sub(plain, error)
    return error


def _endpoint(row: sa.Row[Any]) -> dict[str, Any]:
    values: dict[str, Any] = {"last_error": _without_quotes(row.last_error)}
    conditions = row.filter and [each | {"path": _dotted(each["path"])} for each in row.filter]
    return values if conditions == row.filter else values | {"filter": conditions, "updated_at": clock.now()}


def _dotted(typed: str) -> str:
    """`$.lines[0].sku` and `/lines/0/sku` are `lines.0.sku`. A path that cannot be read stays."""
    path = re.sub(r"^\$(?=[.\[])", "", typed.strip())
    if "." not in path and re.search(r"^/|/\d+(/|$)", path):
        path = path.replace("/", ".")
    path = _BRACKETS.sub(lambda step: f".{step[1] or step[2] or step[3] or '*'}", path)
    steps = [each.strip() for each in path.removeprefix(".").split(".")]
    is_unusable = steps == ["$"] or any(re.search(r"^(\**|#|-\d+)$|[\[\]]", each) for each in steps)
    return typed if is_unusable else ".".join(steps)


def _endpoint_url(encryptor: Encryptor, digest_key: bytes, row: sa.Row[Any]) -> dict[str, Any]:
    if mask_url(row.url) == row.url:
        return {}
    digest = hmac.new(digest_key, row.url.encode(), "sha256").hexdigest()[:32]
    values = {"url": mask_url(row.url), "url_digest": digest}
    if not row.credentials:  # It was deleted.
        return values
    try:
        secrets = msgspec.json.decode(encryptor.decrypt(row.credentials)) | {"url": row.url}
    except Misconfigured:  # Its column has the only copy of the URL.
        log.error("value_undecryptable", endpoint_id=row.id)
        return {}
    return values | {"credentials": encryptor.encrypt(msgspec.json.encode(secrets))}


def _audit_entry(row: sa.Row[Any]) -> dict[str, Any]:
    values = {"before": _masked_fields(row.before), "after": _masked_fields(row.after)}
    return values if list(values.values()) != [row.before, row.after] else {}


def _notice(row: sa.Row[Any]) -> dict[str, Any]:
    fields = msgspec.json.decode(row.data) if isinstance(row.data, bytes) else None
    masked = _masked_fields(fields)
    return {"data": msgspec.json.encode(masked)} if masked != fields else {}


def _masked_fields(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    masks: dict[str, Callable[[Any], Any]] = {
        "url": mask_url,
        "token_url": mask_url,
        "oauth2": _masked_fields,
        "error": lambda error: mask_urls_in(_without_quotes(error) or ""),
    }
    return {name: masks[name](value) if value and name in masks else value for name, value in fields.items()}


def _rewrite_attempts() -> None:
    connection, attempts, deliveries = op.get_bind(), _ATTEMPTS.c, _DELIVERIES.c
    of_delivery = (
        sa.select(each).where(deliveries.id == attempts.delivery_id).scalar_subquery().label(each.name)
        for each in deliveries["endpoint_id", "erased", "last_error"]
    )
    whole, urls_of = sa.select(_ATTEMPTS, *of_delivery), lru_cache(10_000)(_urls_of)
    for rows in chunks.read(_ATTEMPTS, sa.select(*attempts["id", "url", "error", "method"])):
        suspects = [
            row.id
            for row in rows
            if row.method in ("POST", "PUT", "PATCH")
            or (mask_url(row.url), _without_quotes(row.error)) != (row.url, row.error)
        ]
        found = connection.execute(whole.where(attempts.id.in_(suspects))).all()
        changes = [(row, _attempt(row, urls_of(row.endpoint_id))) for row in found]
        chunks.update(_ATTEMPTS, ((row.id, values) for row, values in changes))
        reworded = ((row, new) for row, new in changes if row.last_error == row.error != new["error"])
        chunks.update(_DELIVERIES, ((row.delivery_id, {"last_error": new["error"]}) for row, new in reworded))


def _urls_of(endpoint_id: str) -> set[str]:
    """Each that a webhook endpoint has had, masked. Empty for the other kinds."""
    connection = op.get_bind()
    present = connection.scalar(sa.select(_ENDPOINTS.c.url).filter_by(id=endpoint_id, kind="http"))
    changes = connection.scalars(sa.select(_AUDIT.c.before).filter_by(target=endpoint_id)).all()
    earlier = (each["url"] for each in changes if each and "url" in each)
    return {mask_url(each) for each in (present, *earlier)} if present else set()


def _attempt(row: sa.Row[Any], own_urls: set[str]) -> dict[str, Any]:
    url = mask_url(row.url)
    values: dict[str, Any] = {"url": url, "error": _without_quotes(row.error)}
    with_payload: dict[str, Any] = {}
    # Only a transformation gives a webhook's attempt a method.
    if own_urls and row.method:
        is_rewritten = row.transformed_url or row.url.endswith(f"/{_MASK}")
        if url not in own_urls and not is_rewritten:
            with_payload["transformed_url"] = url
            values["url"] = max((mask_changed_url(each, url) for each in own_urls), key=len)
            is_unreached = row.error and not row.status_code and row.error_code != "token_error"
            if is_unreached and values["url"].endswith(f"//{_MASK}"):
                values["error"] = "The server that the transformation chose gave no answer."
        sent = packed_headers.unpack(row.packed_headers, row.id)
        ours = {name: value for name, value in sent.items() if value == _MASK or _OUR_HEADER.fullmatch(name)}
        if ours != sent:
            values["packed_headers"] = packed_headers.pack(ours, row.id)
            with_payload["transformed_headers"] = {name: sent[name] for name in sent if name not in ours}
    if values["error"] != row.error:
        with_payload["error_detail"] = mask_urls_in(row.error)
    if hidden := redaction.never_stored(frozenset(redactable_parts(row.url))):
        if (body := redaction.masked(if_readable(row.response_body), hidden)) is not None:
            values["response_body"] = body
        if (headers := redaction.masked_headers(if_readable(row.response_headers), hidden)) is not None:
            values["response_headers"] = headers
    return values if row.erased else values | with_payload
