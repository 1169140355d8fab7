"""The audit log: who changed what, written in the transaction that changed it, and who read what."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

import msgspec
from sqlalchemy import Connection, case, select

from dispatcher.common import clock, ids
from dispatcher.contract.environments import (
    LIVE,
    environment_of,
    public_id,
    stored_id,
    unless_live,
)
from dispatcher.contract.inputs import AuditQuery
from dispatcher.db import paging
from dispatcher.db.index_ranges import Range, Span
from dispatcher.db.partitions import locating, pruning
from dispatcher.db.records import Record
from dispatcher.db.rows import EndpointRow
from dispatcher.db.statements import among, unindexed
from dispatcher.db.tables import audit_log, deliveries, recovered, recoveries
from dispatcher.db.windows import LARGEST, Search
from dispatcher.engine.access import SYSTEM, Actor, in_environment, own_range, visible
from dispatcher.engine.services import Services
from dispatcher.views import AuditEntry, Page

PAYLOAD_READ = "payload.read"
_DUPLICATE_WITHIN_SECONDS = 600
# What comes before the colon of an actor's name. `anonymous` is someone who failed to sign in.
_KINDS = ("staff", "anonymous", "portal", "key", "cli")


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
    """`before` and `after` must hold no secret. `customer` is a stored id, and so may `target` be."""
    environment = environment_of(customer) if customer else actor.environment
    entry = {
        "id": ids.new("aud"),
        "actor": actor.name,
        "action": action,
        "environment": unless_live(environment),
        "customer_id": customer,
        "target": target and target.removeprefix(stored_id(environment, "")),
        "before": msgspec.to_builtins(before),
        "after": msgspec.to_builtins(after),
    }
    connection.execute(audit_log.insert(), entry)


def record_shared(connection: Connection, actor: Actor, action: str, **details: Any) -> None:
    """For what all environments share, whose entries are in the log of `live`."""
    record(connection, replace(actor, environment=LIVE), action, **details)


def record_endpoint(
    connection: Connection,
    actor: Actor,
    action: str,
    endpoint: EndpointRow,
    **states: Mapping[str, Any],
) -> None:
    """`states` are `before` and `after`."""
    record(connection, actor, action, customer=endpoint.customer_id, target=endpoint.id, **states)


def record_reading(services: Services, actor: Actor, action: str, customer: str, *targets: str) -> None:
    """Only staff's reads are recorded. Call it before showing the data, so that no read goes unrecorded."""
    if actor.staff_email:
        record_once(services, actor, action, *map(public_id, targets), customer=customer)


def record_once(services: Services, actor: Actor, action: str, *targets: str, **others: Any) -> None:
    """Skips a duplicate of a recent entry, so that a page that refreshes itself cannot flood the log."""
    columns = audit_log.c
    recent = select(columns.target).where(
        columns.target.in_(targets),
        columns.id >= ids.floor("aud", clock.after(-_DUPLICATE_WITHIN_SECONDS)),
        unindexed(
            columns.actor == actor.name,
            columns.action == action,
            in_environment(audit_log, actor.environment),
        ),
    )
    with services.database.read() as connection:
        unrecorded = set(targets) - set(connection.scalars(recent))
    if unrecorded:
        with services.database.write() as connection:
            for target in sorted(unrecorded):
                record(connection, actor, action, target=target, **others)


def forget_details(connection: Connection, customer_id: str, entry_ids: list[str]) -> None:
    """Keeps who did what and when. The customer's settings go, and so do the names of their people."""
    actor = audit_log.c.actor
    unnamed = case((actor.startswith("portal:"), f"portal:{public_id(customer_id)}"), else_=actor)
    theirs = audit_log.update().where(audit_log.c.id.in_(entry_ids))
    connection.execute(theirs.values(actor=unnamed, before=None, after=None))


def export(services: Services, actor: Actor, query: AuditQuery) -> Callable[[str | None], Page[AuditEntry]]:
    """Records that a copy was taken, and returns what reads its pages by their cursors."""
    actor.require("audit")
    filters = {name: getattr(query, name) for name in ("actor", "action", "target", "since", "until")}
    with services.database.write() as connection:
        record(
            connection,
            actor,
            "audit_log.exported",
            customer=actor.stored_customer(query.customer),
            after=filters,
        )
    return lambda cursor: list_entries(services, actor, msgspec.structs.replace(query, cursor=cursor))


def list_entries(services: Services, actor: Actor, query: AuditQuery) -> Page[AuditEntry]:
    actor.require("audit")
    columns = audit_log.c
    key, own = [columns.id], own_range(actor, [columns.id], query.customer)
    conditions = [visible(actor, audit_log, query.customer), *paging.made_between(columns.id, "aud", query)]
    ranges = [own]
    if query.target:
        about = Range(key, {columns.target: [query.target]})
        with services.database.read() as connection:
            if in_bulk := _of_recoveries(connection, query.target):
                direct = connection.scalars(about.next_keys(Span(), LARGEST))
                about = Range(key, {columns.id: [*direct, *in_bulk]}, through=columns.id)
        conditions.append((columns.target == query.target) | among(columns.id, in_bulk))
        ranges.insert(0, about)
    if query.actor:
        conditions.append(columns.actor.in_(_names(query.actor)))
        ranges.append(Range(key, {columns.actor: _names(query.actor)}))
    if query.action:
        conditions.append(columns.action == query.action)
        ranges.append(Range(key, {columns.action: [query.action]}))
    since, until = paging.id_bounds("aud", query)
    search = Search(conditions, key, own, ranges, since, until, has_timed_ids=True)
    return paging.filtered_page(services.database, _EntryRow, search, query, _view)


def _of_recoveries(connection: Connection, delivery_id: str) -> list[str]:
    """The entries of the recoveries that resent or dismissed this delivery. Each was written as it ended."""
    its = (
        select(*recoveries.c["id", "finished_at"], *deliveries.c["customer_id", "endpoint_id"])
        .select_from(recovered.join(recoveries).join(deliveries, deliveries.c.id == recovered.c.delivery_id))
        .where(
            recovered.c.delivery_id == delivery_id, recovered.c.is_done, recoveries.c.finished_at.is_not(None)
        )
    )
    found, columns = [], audit_log.c
    with pruning.within(connection, locating.by_ids([delivery_id])):
        runs = connection.execute(its).all()
    for run in runs:
        then = _EntryRow.select().where(
            columns.customer_id == run.customer_id,
            columns.id >= ids.floor("aud", run.finished_at),
            columns.id < ids.floor("aud", run.finished_at + timedelta(minutes=1)),
        )
        found += [
            each.id
            for each in _EntryRow.all(connection, then)
            if (each.after or {}).get("recovery") == run.id
            and (each.action != "endpoint.recovered" or each.target == run.endpoint_id)
        ]
    return found


def _names(name: str) -> list[str]:
    """A bare address or name stands for whoever has it, of any kind."""
    if name == SYSTEM.name or name.startswith(tuple(f"{kind}:" for kind in _KINDS)):
        return [name]
    return sorted({name, *(f"{kind}:{each}" for kind in _KINDS for each in (name, name.lower()))})


def _view(row: _EntryRow) -> AuditEntry:
    return row.to(
        AuditEntry, customer=row.customer_id and public_id(row.customer_id), created_at=ids.created_at(row.id)
    )
