"""Copies an application's endpoints, with all that Svix lets us read of each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs
from sqlalchemy import select

from dispatcher.base.errors import Conflict, Forbidden, Invalid, NotFound
from dispatcher.contract import inputs
from dispatcher.contract.inputs import (
    MASK,
    SYSTEM_CUSTOMER,
    EndpointChange,
    EndpointQuery,
    NewEndpoint,
    Rotation,
    Tls,
)
from dispatcher.contract.svix.extras import AuthorityIn, OauthIn, TransformationPatch
from dispatcher.contract.svix.inputs import EndpointIn
from dispatcher.core import svix_notices
from dispatcher.core.access import Actor
from dispatcher.operations import endpoint_headers, endpoint_secrets, endpoint_settings, endpoints
from dispatcher.operations.importing.account import Account
from dispatcher.operations.importing.steps import Source, Step, checked_id, is_from_svix, read, step
from dispatcher.services import Services
from dispatcher.store import tables
from dispatcher.views import Endpoint

_PAUSED = "It is paused here, and its deliveries wait."


class EndpointCopier:
    def __init__(self, services: Services, actor: Actor, account: Account, *, dry_run: bool) -> None:
        self._services, self._actor, self._account, self._dry_run = services, actor, account, dry_run
        self._refused: dict[str, Forbidden] = {}

    def steps(self, path: str, customer_id: str, owner: str) -> Iterator[Step]:
        actor, sources = replace(self._actor, customer=customer_id), list(self._account.every(path))
        # First, since one that is gone may have passed its uid on.
        yield from self.disable_others(customer_id, owner, {each["id"] for each in sources})
        ours = self._ours(customer_id)
        room = endpoints.MAX_PER_CUSTOMER - len(ours)
        twins = {
            each.url: each.id
            for each in ours.values()
            if not is_from_svix(each.id) and each.status != "disabled"
        }
        for source in sources:
            current = ours.get(source["id"])
            made = step(
                "endpoint",
                f"{source['id']} of {owner}",
                partial(self._copy, actor, path, source, current, room),
            )
            room -= made.is_copied and not current
            if made.is_copied and (twin := twins.get(source["url"])):
                made.gaps.append(f"{twin} here has the same URL, so events would arrive twice. Delete one.")
            yield made

    def disable_others(self, customer_id: str, owner: str, live: set[str]) -> Iterator[Step]:
        for gone in (each for each in self._ours(customer_id) if is_from_svix(each) and each not in live):
            if not self._dry_run:
                endpoints.update(
                    self._services, self._actor, gone, EndpointChange(status="disabled", uid=None)
                )
            yield Step(
                "endpoint", f"{gone} of {owner}", False, ["Svix no longer has it, so it is disabled here."]
            )

    def unread(self) -> Iterator[Step]:
        """Once for each route, since a plan that lacks a feature refuses it for every endpoint."""
        for route, refusal in self._refused.items():
            yield Step(
                "endpoint", f"settings under /{route}", False, [f"{refusal} Check that no endpoint has them."]
            )

    def _ours(self, customer_id: str) -> dict[str, Endpoint]:
        query = EndpointQuery(customer=customer_id, limit=endpoints.MAX_PER_CUSTOMER)
        return {each.id: each for each in endpoints.list_endpoints(self._services, self._actor, query).data}

    def _copy(
        self, actor: Actor, path: str, source: Source, current: Endpoint | None, room: int
    ) -> Iterator[str]:
        endpoint_id = checked_id(source["id"])
        if current is None and self._was_deleted(endpoint_id):
            raise Conflict("It was deleted here.")
        if current is None and room <= 0:
            raise Conflict(f"A customer may have {endpoints.MAX_PER_CUSTOMER} endpoints.")
        path = f"{path}/{endpoint_id}"
        headers, secret = self._account.get(f"{path}/headers"), self._account.get(f"{path}/secret")["key"]
        given = read(source | {"secret": secret, "headers": headers["headers"]}, EndpointIn)
        new, lacks = given.new(actor.customer or ""), []
        if actor.customer == SYSTEM_CUSTOMER:
            new.channels = [svix_notices.CHANNEL]
        else:
            lacks = list(self._add_extras(path, new, current))
        if lacks and new.status == "active":
            new.status = "paused"
        readable = endpoint_headers.readable(new.headers or {})
        if self._dry_run:
            # Masks in it are filled only from what is stored.
            checked = structs.replace(new, oauth2=None, tls=None) if current else new
            endpoint_settings.of_new(self._services, checked, readable)[1].seal(self._services.vault)
        elif current:
            self._update(actor, current, given.change(current), new, readable)
        else:
            endpoints.create(self._services, actor, new, imported_id=endpoint_id, readable=readable)
        typed = {name.lower() for name in current.headers} if current else set()
        for name in (each for each in headers["sensitive"] if each.lower() not in typed):
            yield f"Svix hides the value of its header {name}. Set it here before you cut over."
        yield from (f"{each} {_PAUSED}" for each in lacks)

    def _add_extras(self, path: str, new: NewEndpoint, current: Endpoint | None) -> Iterator[str]:
        """Yields what it cannot be sent without. Secrets that were entered here since the last run stay."""
        if (code := self._optional(path, "transformation")).get("code"):
            try:
                wanted = read(code, TransformationPatch).applied_to(None)
                self._services.transformer.check(new.customer_id, code["code"])
                new.transformation = wanted
            except Invalid as refusal:
                if code.get("enabled"):
                    yield f"Its transformation was not copied: {refusal}"
        tls = (current and current.tls) or Tls()
        if (ca := read(self._optional(path, "ca"), AuthorityIn).cert) or tls.key:
            new.tls = structs.replace(tls, ca=ca)
        if self._optional(path, "mtls-config").get("enabled") and not tls.key:
            yield "Svix hides its client certificate. Enter that here, then resume it."
        client = current and current.oauth2
        if (oauth := self._optional(path, "oauth-config")).get("enabled"):
            if client and (client.client_secret or client.private_key):
                new.oauth2 = client
                return
            try:
                values = read(oauth.get("config") or {}, OauthIn).values()
                secret = "private_key" if values["auth_method"] == "private_key_jwt" else "client_secret"
                values[secret] = ""
                new.oauth2 = inputs.OAuth2(**values)
                yield "Svix hides its OAuth secrets. Enter them here, then resume it."
            except Invalid as refusal:
                yield f"Its OAuth settings were not copied: {refusal}"

    def _optional(self, path: str, route: str) -> dict[str, Any]:
        try:
            return dict(self._account.get(f"{path}/{route}"))
        except Forbidden as refusal:
            self._refused.setdefault(route, refusal)
        except NotFound:
            pass
        return {}

    def _update(
        self, actor: Actor, current: Endpoint, change: EndpointChange, new: NewEndpoint, readable: list[str]
    ) -> None:
        """Hidden header values that were typed in here since the last run stay, and so does a pause."""
        stored = endpoint_headers.read(self._services, actor, current.id)
        named = {name.lower() for name in new.headers or ()}
        typed = {name: MASK for name, value in stored.items() if value is None and name.lower() not in named}
        change.headers, change.channels = typed | (new.headers or {}), new.channels
        change.oauth2, change.tls, change.transformation = new.oauth2, new.tls, new.transformation
        if new.status == "paused":
            change.status = "paused"
        endpoints.update(self._services, actor, current.id, change, readable=readable)
        if endpoint_secrets.reveal(self._services, actor, current.id, is_recorded=True).secret != new.secret:
            endpoint_secrets.rotate(self._services, actor, current.id, Rotation(secret=new.secret))

    def _was_deleted(self, endpoint_id: str) -> bool:
        its = select(tables.endpoints.c.id).where(tables.endpoints.c.id == endpoint_id)
        with self._services.database.read() as connection:
            return bool(connection.scalar(its))
