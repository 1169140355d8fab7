"""Copies an account. Each thing keeps its id, so a second run brings what has changed only at Svix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

from dispatcher.common import clock
from dispatcher.common.errors import Conflict, Forbidden, Misconfigured, NotFound
from dispatcher.contract.fields import Time
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, PageQuery
from dispatcher.engine import customers
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.svix import applications
from dispatcher.operations.svix.importing import history, leftovers
from dispatcher.operations.svix.importing.account import Account
from dispatcher.operations.svix.importing.endpoints import EndpointCopier
from dispatcher.operations.svix.importing.event_types import TypeCopier
from dispatcher.operations.svix.importing.merging import Merge, as_imported
from dispatcher.operations.svix.importing.records import Records, State
from dispatcher.operations.svix.importing.steps import (
    DELETED_HERE,
    OF_UNKNOWN_ACCOUNT,
    REFUSALS,
    Source,
    Step,
    checked_id,
    is_from_svix,
    read,
)
from dispatcher.operations.svix.shapes.inputs import ApplicationIn, Body
from dispatcher.views import Customer

_AT_ONCE, _APPLICATIONS_AHEAD = 8, 100
_OPERATIONAL = "/operational-webhook/endpoint"


class _Made(Body):
    created_at: Time = clock.EPOCH


def steps(services: Services, actor: Actor, account: Account, *, dry_run: bool) -> Iterator[Step]:
    actor.require("administer")
    try:
        types = list(account.every("/event-type", include_archived="true", with_content="true"))
        live = {each["id"] for each in account.every("/app")}
    except (NotFound, Forbidden) as refusal:
        raise Misconfigured(
            f"{refusal} Check --url, and that the token may read the whole account."
        ) from None
    records = Records(services, account.token_id, live, dry_run=dry_run)
    yield from TypeCopier(services, actor, account, records, dry_run=dry_run).steps(types)
    copier = EndpointCopier(services, actor, account, records, dry_run=dry_run)
    yield from _ApplicationCopier(services, actor, account, records, copier, dry_run=dry_run).steps(live)
    try:  # Last, or each endpoint that is copied would be announced to them.
        yield from copier.steps(
            _OPERATIONAL, list(account.every(_OPERATIONAL)), SYSTEM_CUSTOMER, "the account"
        )
    except NotFound:  # The open server has none.
        pass
    except Forbidden as refusal:
        yield Step("endpoint", "for operational webhooks", False, [f"None was copied: {refusal}"])
    yield from leftovers.of_account(account)
    yield from leftovers.unread(account)


class _ApplicationCopier:
    def __init__(
        self,
        services: Services,
        actor: Actor,
        account: Account,
        records: Records,
        copier: EndpointCopier,
        *,
        dry_run: bool,
    ) -> None:
        self._services, self._actor, self._account = services, actor, account
        self._records, self._copier, self._dry_run = records, copier, dry_run
        self._directory = applications.AppLookup(services)

    def steps(self, live: set[str]) -> Iterator[Step]:
        yield from self._gone(live)
        waiting, pool = self._account.every("/app"), ThreadPoolExecutor(_AT_ONCE)
        try:
            while some := list(islice(waiting, _APPLICATIONS_AHEAD)):
                yield from chain.from_iterable(pool.map(self._copy, some))
        finally:
            pool.shutdown(cancel_futures=True)

    def _gone(self, live: set[str]) -> Iterator[Step]:
        cursor = None
        while True:
            page = customers.list_customers(self._services, self._actor, PageQuery(limit=250, cursor=cursor))
            for gone in (each for each in page.data if is_from_svix(each.app_id) and each.app_id not in live):
                if not (record := self._records.get(gone.app_id or "")):
                    yield Step("application", gone.id, False, [OF_UNKNOWN_ACCOUNT])
                elif record.account == self._records.account:
                    gap = "Svix no longer has it. Delete it here to free its uid."
                    yield Step("application", gone.id, False, [gap])
                    yield from self._copier.disable_others(gone.id, gone.id, set())
            if not (cursor := page.next_cursor):
                return

    def _copy(self, source: Source) -> list[Step]:
        app_id, name = source["id"], source.get("uid") or source["id"]
        try:
            path = f"/app/{checked_id(app_id)}/endpoint"
            theirs, sources = read(source, ApplicationIn).values(), list(self._account.every(path))
            try:
                current = self._directory.find(self._actor, app_id)
            except NotFound:
                if self._was_deleted(source, sources):
                    raise Conflict(DELETED_HERE) from None
                customer_id, merge = self._create(app_id, theirs)
            else:
                customer_id, merge = current.id, self._update(app_id, current, theirs)
        except REFUSALS as refusal:
            gap = f"It was not copied, nor were its endpoints and destinations: {refusal}"
            return [Step("application", name, False, [gap])]
        self._records.save(app_id, customer_id, State(digests=merge.digests))
        return [
            Step("application", name, True, merge.gaps()),
            *self._copier.steps(path, sources, customer_id, name),
            *leftovers.of_application(self._account, app_id, name),
        ]

    def _was_deleted(self, source: Source, its_endpoints: list[Source]) -> bool:
        """An application that Svix made later, with the uid of an erased one, is another."""
        names = [source["id"], source.get("uid") or source["id"]]
        made_at = read(source, _Made).created_at
        return (
            self._records.get(source["id"]) is not None
            or history.had_endpoint(self._services, [each["id"] for each in its_endpoints])
            or history.was_erased(self._services, names, made_at)
        )

    def _create(self, app_id: str, theirs: dict[str, Any]) -> tuple[str, Merge]:
        """A customer that has its uid becomes the application, and keeps the settings that they have."""
        with self._services.database.read() as connection:
            holder = applications.adoptable(connection, theirs["uid"])
        merge = Merge(theirs, _settings(customers.view(holder)) | {"uid": None} if holder else {}, {})
        if self._dry_run:
            return holder.id if holder else app_id, merge
        values = merge.taken | {"uid": theirs["uid"]}
        return applications.create(self._services, self._actor, values, app_id).id, merge

    def _update(self, app_id: str, current: Customer, theirs: dict[str, Any]) -> Merge:
        if record := self._records.get(app_id):
            last = record.state.digests
        else:
            last = as_imported(_settings(current), history.customer_changes(self._services, current))
        merge = Merge(theirs, _settings(current), last)
        if merge.taken and not self._dry_run:
            applications.revise(
                self._services, self._actor, current.id, lambda now: Merge(theirs, _settings(now), last).taken
            )
        return merge


def _settings(customer: Customer) -> dict[str, Any]:
    return {name: getattr(customer, name) or None for name in ("name", "uid", "metadata", "rate_limit")}
