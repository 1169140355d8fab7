"""The audit log: who changed what, written in the transaction that changed it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import Connection

from dispatcher.base import ids
from dispatcher.contract.inputs import AuditQuery
from dispatcher.core.access import Actor, visible
from dispatcher.services import Services
from dispatcher.store import paging
from dispatcher.store.records import Record
from dispatcher.store.tables import audit_log
from dispatcher.views import AuditEntry, Page


class _EntryRow(Record, frozen=True):
    table = audit_log

    id: str
    actor: str
    action: str
    customer_id: str | None
    target: str | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None


def record(
    connection: Connection,
    actor: Actor,
    action: str,
    *,
    customer: str | None = None,
    target: str | None = None,
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
) -> None:
    """`before` and `after` must hold no secret."""
    entry = {
        "id": ids.new("aud"),
        "actor": actor.name,
        "action": action,
        "customer_id": customer,
        "target": target,
        "before": msgspec.to_builtins(before),
        "after": msgspec.to_builtins(after),
    }
    connection.execute(audit_log.insert(), entry)


def list_entries(services: Services, actor: Actor, query: AuditQuery) -> Page[AuditEntry]:
    actor.require("audit")
    columns = audit_log.c
    statement = _EntryRow.select().where(
        visible(actor, audit_log, query.customer),
        *paging.matching(query, actor=columns.actor, action=columns.action, target=columns.target),
        *paging.made_between(columns.id, "aud", query),
    )
    with services.database.read() as connection:
        return paging.page(connection, _EntryRow, statement, [columns.id], query, partial(_view, actor))


def _view(reader: Actor, row: _EntryRow) -> AuditEntry:
    before, after = (
        each | {"url": reader.url(each["url"])} if each and "url" in each else each
        for each in (row.before, row.after)
    )
    return row.to(
        AuditEntry, customer=row.customer_id, before=before, after=after, created_at=ids.created_at(row.id)
    )
