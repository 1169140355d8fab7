"""The part of migration 0013 that rewrites rows, a chunk at a time beside live traffic.

It masks and encrypts URLs, and moves what may quote a payload to the columns that are erased with it.
Readers mask what they show, so nothing leaks while it runs.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, select, tuple_

from dispatcher.common import clock, ids
from dispatcher.common.encryption import Encryptor
from dispatcher.common.errors import Invalid, Misconfigured
from dispatcher.common.logs import log
from dispatcher.contract.inputs import MASK, SYSTEM_CUSTOMER
from dispatcher.contract.masking import echoes_of, mask_changed_url, mask_url, mask_urls_in
from dispatcher.db import packed_headers, paging
from dispatcher.db.encrypted import if_readable
from dispatcher.db.statements import among
from dispatcher.db.tables import attempts, audit_log, deliveries, endpoints, events, state
from dispatcher.destinations import credentials, kinds, redaction, rejections
from dispatcher.destinations.outcomes import TOKEN_ERROR
from dispatcher.engine import lifecycle
from dispatcher.engine.send import UNREACHED
from dispatcher.operations.endpoints import endpoint_extras, endpoint_urls, filter_checks

_IS_PROGRESS = state.c.name == "masking_old_rows"
_PROGRESS = select(state.c.value).where(_IS_PROGRESS)
_SECOND_PASS_AFTER = timedelta(hours=1)
_ROWS_AT_ONCE = 200
_OUR_HEADER = re.compile(r"accept|user-agent|content-type|(webhook|svix)-.*")
_REFUSAL = "|".join(re.escape(each).replace(r"\{\}", r"[^()]+?") for each in rejections.SENTENCES.values())
_QUOTES = {
    re.compile(r"^(The endpoint redirected) to .*( \(\d{3}\), which is not followed\.)$"): r"\1\2",
    re.compile(r"^(The transformation failed(?: at line \d+)?): .*", re.DOTALL): r"\1.",
    re.compile(rf"^({_REFUSAL}) \(.*\)\.$", re.DOTALL): r"\1.",
}


class _Progress(msgspec.Struct):
    migrated_at: datetime
    # A second pass takes what the older release's processes wrote before they were replaced.
    is_second_pass: bool = False
    stage: int = 0
    cursor: Any = None


def is_due(connection: Connection) -> bool:
    return _due(connection.scalar(_PROGRESS)) is not None


def rewrite_some(encryptor: Encryptor, connection: Connection) -> bool:
    """Returns whether to call again. Safe from any number of processes."""
    if not (progress := _due(connection.scalar(_PROGRESS.with_for_update(skip_locked=True)))):
        return False
    start = ids.floor("att", progress.migrated_at - _SECOND_PASS_AFTER) if progress.is_second_pass else ""
    # Each takes where its last chunk ended, and returns where this one did, or None at its end.
    stages: list[Callable[[Connection, Any], Any]] = [
        partial(_endpoints, encryptor),
        _audit,
        _notices,
        partial(_attempts, start),
    ]
    progress.cursor = stages[progress.stage](connection, progress.cursor)
    progress.stage += progress.cursor is None
    if is_done := progress.stage == len(stages):
        if progress.is_second_pass:
            connection.execute(state.delete().where(_IS_PROGRESS))
            return False
        progress = _Progress(progress.migrated_at, is_second_pass=True)
    connection.execute(state.update().where(_IS_PROGRESS), {"value": msgspec.json.encode(progress).decode()})
    return not is_done


def _due(stored: str | None) -> _Progress | None:
    progress = msgspec.json.decode(stored, type=_Progress) if stored else None
    is_early = (
        progress and progress.is_second_pass and clock.now() < progress.migrated_at + _SECOND_PASS_AFTER
    )
    return None if is_early else progress


def _without_quotes(error: str | None) -> str | None:
    for quoting, plain in _QUOTES.items():
        error = error and quoting.sub(plain, error)
    return error


def _endpoints(encryptor: Encryptor, connection: Connection, cursor: str | None) -> str | None:
    chunk = select(*endpoints.c["id", "url", "credentials", "last_error", "filter"])
    chunk = chunk.where(endpoints.c.id > (cursor or "")).order_by(endpoints.c.id).limit(_ROWS_AT_ONCE)
    rows = connection.execute(chunk.with_for_update(key_share=True)).all()
    for row in rows:
        values: dict[str, Any] = {}
        if (error := _without_quotes(row.last_error)) != row.last_error:
            values["last_error"] = error
        if row.filter and (respelt := [_respelt(each) for each in row.filter]) != row.filter:
            values |= {"filter": respelt, "updated_at": clock.now()}
        if mask_url(row.url) != row.url:
            values |= _masked_url(encryptor, connection, row)
        if values:
            connection.execute(endpoints.update().where(endpoints.c.id == row.id), values)
    return rows[-1].id if rows else None


def _respelt(condition: dict[str, Any]) -> dict[str, Any]:
    try:
        return condition | {"path": filter_checks.usual_path(condition["path"])}
    except Invalid:  # The endpoint's page warns of it.
        return condition


def _masked_url(encryptor: Encryptor, connection: Connection, row: Row[Any]) -> dict[str, Any]:
    values: dict[str, Any] = endpoint_urls.columns(connection, encryptor, row.url)
    if not row.credentials:  # It was deleted.
        return values
    try:
        secrets = replace(credentials.decrypt(encryptor, row.credentials), url=row.url)
    except Misconfigured:  # Its column has the only copy of the URL.
        log.error("value_undecryptable", endpoint_id=row.id)
        return {}
    return values | {"credentials": secrets.encrypt(encryptor), "fenced_until": endpoint_extras.FENCE}


def _audit(connection: Connection, cursor: str | None) -> str | None:
    chunk = select(*audit_log.c["id", "before", "after"]).where(audit_log.c.id > (cursor or ""))
    rows = connection.execute(chunk.order_by(audit_log.c.id).limit(_ROWS_AT_ONCE).with_for_update()).all()
    for row in rows:
        values = {"before": _masked_fields(row.before), "after": _masked_fields(row.after)}
        if list(values.values()) != [row.before, row.after]:
            connection.execute(audit_log.update().where(audit_log.c.id == row.id), values)
    return rows[-1].id if rows else None


def _masked_fields(fields: Any) -> Any:
    """An audit entry's, or a notice's."""
    if not isinstance(fields, dict):
        return fields
    masks: dict[str, Callable[[Any], Any]] = {
        "url": mask_url,
        "token_url": mask_url,
        "oauth2": _masked_fields,
        "error": _without_quotes,
    }
    return {name: masks[name](value) if value and name in masks else value for name, value in fields.items()}


def _notices(connection: Connection, cursor: tuple[int, str] | None) -> tuple[int, str] | None:
    order, (time, event_id) = events.c["created_at", "id"], cursor or (0, "")
    later = select(*events.c["id", "created_at", "data", "test"]).where(
        events.c.customer_id == SYSTEM_CUSTOMER, tuple_(*order) > (clock.from_microseconds(time), event_id)
    )
    rows = paging.first(connection, later.with_for_update(key_share=True), list(order), _ROWS_AT_ONCE)
    for row in rows:
        fields = msgspec.json.decode(row.data) if isinstance(row.data, bytes) and not row.test else None
        if (masked := _masked_fields(fields)) != fields:
            rewriting = events.update().where(events.c.id == row.id)
            connection.execute(rewriting, {"data": msgspec.json.encode(masked)})
    return (clock.to_microseconds(rows[-1].created_at), rows[-1].id) if rows else None


def _attempts(start: str, connection: Connection, cursor: str | None) -> str | None:
    chunk = select(*attempts.c["id", "delivery_id", "url", "error", "method"])
    chunk = chunk.where(attempts.c.id > (cursor or start)).order_by(attempts.c.id).limit(5 * _ROWS_AT_ONCE)
    rows = connection.execute(chunk).all()
    suspects = [
        row
        for row in rows
        if row.method in ("POST", "PUT", "PATCH")
        or (mask_url(row.url), _without_quotes(row.error)) != (row.url, row.error)
    ][:_ROWS_AT_ONCE]
    # An erasure locks the deliveries first too, so it comes wholly before this or wholly after.
    theirs = select(deliveries.c.id).where(among(deliveries.c.id, {row.delivery_id for row in suspects}))
    connection.execute(theirs.order_by(deliveries.c.id).with_for_update(key_share=True))
    whole = (
        select(attempts, *deliveries.c["erased", "endpoint_id"], endpoints.c.kind)
        .select_from(attempts.join(deliveries).join(endpoints))
        .where(among(attempts.c.id, [row.id for row in suspects]))
    )
    urls_of = cache(partial(_urls_of, connection))
    for row in connection.execute(whole.with_for_update(of=attempts)).all():
        values = _rewritten_attempt(row, urls_of(row.endpoint_id))
        connection.execute(attempts.update().where(attempts.c.id == row.id), values)
        if values["error"] != row.error:
            lifecycle.reword_error(connection, row.delivery_id, row.error, values["error"])
    return (suspects if len(suspects) == _ROWS_AT_ONCE else rows)[-1].id if rows else None


def _urls_of(connection: Connection, endpoint_id: str) -> set[str]:
    """Each that the endpoint has had, masked."""
    changes = connection.scalars(select(audit_log.c.before).where(audit_log.c.target == endpoint_id)).all()
    present = connection.scalars(select(endpoints.c.url).where(endpoints.c.id == endpoint_id)).one()
    return {mask_url(present), *(mask_url(each["url"]) for each in changes if each and "url" in each)}


def _rewritten_attempt(row: Row[Any], own_urls: set[str]) -> dict[str, Any]:
    url = mask_url(row.url)
    values: dict[str, Any] = {"url": url, "error": _without_quotes(row.error)}
    with_payload: dict[str, Any] = {}
    # Only a transformation gives a webhook's attempt a method.
    if row.kind == kinds.DEFAULT and row.method:
        is_rewritten = row.transformed_url or row.url.endswith(f"/{MASK}")
        if url not in own_urls and not is_rewritten:
            with_payload["transformed_url"] = url
            values["url"] = max((mask_changed_url(each, url) for each in own_urls), key=len)
            is_unreached = row.error and not row.status_code and row.error_code != TOKEN_ERROR
            if is_unreached and values["url"].endswith(f"//{MASK}"):
                values["error"] = UNREACHED
        sent = (
            packed_headers.unpack(row.packed_headers, row.id) if row.packed_headers else row.request_headers
        )
        ours = {name: value for name, value in sent.items() if value == MASK or _OUR_HEADER.fullmatch(name)}
        if ours != sent:
            values |= {"request_headers": {}, "packed_headers": packed_headers.pack(ours, row.id)}
            with_payload["transformed_headers"] = {name: sent[name] for name in sent if name not in ours}
    if values["error"] != row.error:
        with_payload["error_detail"] = mask_urls_in(row.error)
    if hidden := redaction.never_stored(frozenset(echoes_of(row.url))):
        if (body := redaction.masked(if_readable(row.response_body), hidden)) is not None:
            values["response_body"] = body
        if (headers := redaction.masked_headers(if_readable(row.response_headers), hidden)) is not None:
            values["response_headers"] = headers
    return values if row.erased else values | with_payload
