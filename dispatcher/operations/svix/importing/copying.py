"""Copies an account. A second run knows each thing by its id, and brings what has changed only at Svix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any

from sqlalchemy import select

from dispatcher.common import clock
from dispatcher.common.errors import Conflict, Forbidden, Misconfigured, NotFound
from dispatcher.contract.environments import public_id
from dispatcher.contract.fields import Time
from dispatcher.contract.inputs import SYSTEM_CUSTOMER
from dispatcher.db import tables
from dispatcher.engine import customers
from dispatcher.engine.access import Actor, visible
from dispatcher.engine.services import Services
from dispatcher.operations.svix import applications
from dispatcher.operations.svix.importing import endpoint_ids, report
from dispatcher.operations.svix.importing.account import Account, Source, checked_id, is_from_svix, read
from dispatcher.operations.svix.importing.endpoints import copy_endpoints, disable_others
from dispatcher.operations.svix.importing.event_types import copy_types
from dispatcher.operations.svix.importing.merging import Merge
from dispatcher.operations.svix.importing.report import Step
from dispatcher.operations.svix.importing.run import Record, Run
from dispatcher.operations.svix.shapes.inputs import ApplicationIn, Body
from dispatcher.views import Customer

_AT_ONCE, _APPLICATIONS_AHEAD = 8, 100
_OPERATIONAL = "/operational-webhook/endpoint"


class _Created(Body):
    created_at: Time = clock.EPOCH


def steps(services: Services, actor: Actor, account: Account, *, dry_run: bool) -> Iterator[Step]:
    actor.require("administer")
    try:
        types = list(account.every("/event-type", include_archived="true", with_content="true"))
        live = {each["id"] for each in account.every("/app")}
    except (NotFound, Forbidden) as problem:
        raise Misconfigured(
            f"{problem} Check --url, and that the token may read the whole account."
        ) from None
    run = Run(services, actor, account, live, dry_run)
    yield from copy_types(run, types)
    yield from _gone(run, live)
    yield from _copy_applications(run)
    try:  # Last, or each endpoint that is copied would be announced to them.
        operational = list(account.every(_OPERATIONAL))
        yield from copy_endpoints(run, _OPERATIONAL, operational, SYSTEM_CUSTOMER, "the account")
    except NotFound:  # The open server has none.
        pass
    except Forbidden as problem:
        yield Step("endpoint", "for operational webhooks", False, [f"None was copied: {problem}"])
    yield from report.left_in_account(account)


def _gone(run: Run, live: set[str]) -> Iterator[Step]:
    """The applications that were imported, and that Svix no longer has."""
    named = select(*tables.customers.c["id", "app_id"]).where(visible(run.actor, tables.customers))
    with run.services.database.read() as connection:
        rows = connection.execute(named.where(tables.customers.c.app_id.is_not(None))).all()
    for customer_id, app_id in sorted((public_id(row.id), public_id(row.app_id)) for row in rows):
        if app_id in live or not is_from_svix(app_id):
            continue
        if not (record := run.record(app_id)):
            yield Step("application", customer_id, False, [report.NO_RECORD])
        elif record.account == run.account:
            gap = "Svix no longer has it. Delete it here to free its uid."
            yield Step("application", customer_id, False, [gap])
            yield from disable_others(run, customer_id, customer_id, set())


def _copy_applications(run: Run) -> Iterator[Step]:
    waiting = run.svix.every("/app")
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while some := list(islice(waiting, _APPLICATIONS_AHEAD)):
            yield from chain.from_iterable(pool.map(partial(_copy, run), some))


def _copy(run: Run, source: Source) -> list[Step]:
    app_id, name = source["id"], source.get("uid") or source["id"]
    try:
        path = f"/app/{checked_id(app_id)}/endpoint"
        theirs, sources = read(source, ApplicationIn).values(), list(run.svix.every(path))
        try:
            current = applications.AppLookup(run.services).find(run.actor, app_id)
        except NotFound:
            if _was_here(run, app_id, sources):
                raise Conflict(report.DELETED_HERE) from None
            customer_id, merge = _create(run, app_id, theirs, read(source, _Created).created_at)
        else:
            customer_id, merge = current.id, _update(run, app_id, current, theirs)
    except report.REJECTIONS as problem:
        gap = f"It was not copied, nor were its endpoints and destinations: {problem}"
        return [Step("application", name, False, [gap])]
    run.save(app_id, customer_id, Record(digests=merge.digests))
    return [
        Step("application", name, True, list(merge.gaps())),
        *copy_endpoints(run, path, sources, customer_id, name),
        *report.left_in_application(run.svix, app_id, name),
    ]


def _was_here(run: Run, app_id: str, its_endpoints: list[Source]) -> bool:
    """Only by Svix's ids, since another application may now have the uid of an erased one."""
    return (
        run.record(app_id) is not None
        or run.has_logged("customer.updated", [app_id])
        or run.has_logged(
            "endpoint.created", endpoint_ids.possible(run, (each["id"] for each in its_endpoints))
        )
    )


def _create(run: Run, app_id: str, theirs: dict[str, Any], created_at: datetime) -> tuple[str, Merge]:
    """A customer that has its uid becomes the application, and keeps the settings that they have."""
    with run.services.database.read() as connection:
        holder = applications.adoptable(connection, run.actor, theirs["uid"])
    # An application that Svix made later, with the uid of an erased one, is another.
    if not holder and theirs["uid"] and run.has_logged("customer.updated", [theirs["uid"]], created_at):
        raise Conflict(report.DELETED_HERE)
    merge = Merge(theirs, _settings(customers.view(holder)) | {"uid": None} if holder else {}, {})
    if run.dry_run:
        return public_id(holder.id) if holder else app_id, merge
    values = merge.taken | {"uid": theirs["uid"]}
    return applications.create(run.services, run.actor, values, app_id).id, merge


def _update(run: Run, app_id: str, current: Customer, theirs: dict[str, Any]) -> Merge:
    last = record.digests if (record := run.record(app_id)) else None
    merge = Merge(theirs, _settings(current), last)
    if merge.taken and not run.dry_run:
        applications.revise(
            run.services, run.actor, current.id, lambda now: Merge(theirs, _settings(now), last).taken
        )
    return merge


def _settings(customer: Customer) -> dict[str, Any]:
    return {name: getattr(customer, name) or None for name in ("name", "uid", "metadata", "rate_limit")}
