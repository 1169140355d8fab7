"""One run of the import, and the records that runs keep of each application, endpoint and event type.

Each environment has its own records, so one account can be imported into several.
"""

from collections.abc import Collection
from datetime import datetime

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from dispatcher.common import clock, ids
from dispatcher.contract.environments import public_id
from dispatcher.db.statements import among, starts_with, unindexed, upsert
from dispatcher.db.tables import audit_log, imports
from dispatcher.engine import environments
from dispatcher.engine.access import Actor, in_environment
from dispatcher.engine.services import Services
from dispatcher.operations.svix.importing.account import Account


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """It is stored encrypted, since a short secret can be guessed from its digest."""

    # The one that it came from, which `Run.save` fills in.
    account: str = ""
    # See merging.py.
    digests: dict[str, str] = {}
    # Of an endpoint: digests of all that it has ever lacked, and whether its pause is an import's.
    lacked: frozenset[str] = frozenset()
    is_paused: bool = False


class Run:
    def __init__(
        self, services: Services, actor: Actor, svix: Account, app_ids: Collection[str], dry_run: bool
    ) -> None:
        self.services, self.actor, self.svix, self.dry_run = services, actor, svix, dry_run
        # Svix's open server does not name its accounts, so one is known by its token or its applications.
        names = [actor.stored_id(each) for each in (svix.token_id, *app_ids)]
        known = select(imports.c.account).where(among(imports.c.id, names))
        with services.database.read() as connection:
            self.account: str = connection.scalar(known.order_by(imports.c.id).limit(1)) or svix.token_id
        self.save(svix.token_id, None, Record())

    def record(self, svix_id: str) -> Record | None:
        its = select(imports).where(imports.c.id == self.actor.stored_id(svix_id))
        with self.services.database.read() as connection:
            row = connection.execute(its).first()
        if row is None:
            return None
        stored = self.services.encryptor.decrypt(row.state) if row.state else b"{}"
        return replace(msgspec.json.decode(stored, type=Record), account=row.account)

    def has_logged(self, action: str, targets: list[str], since: datetime = clock.EPOCH) -> bool:
        """Whether a command did this to any of them. It shows that something without a record was here."""
        log = audit_log.c
        by_command = unindexed(
            log.action == action,
            log.actor.startswith("cli:"),
            log.id >= ids.floor("aud", since),
            in_environment(audit_log, self.actor.environment),
        )
        with self.services.database.read() as connection:
            return bool(connection.scalar(select(log.id).where(among(log.target, targets), by_command)))

    def recorded_ids(self, prefix: str) -> list[str]:
        """This account's."""
        its = imports.c.account == self.account, starts_with(imports.c.id, self.actor.stored_id(prefix))
        with self.services.database.read() as connection:
            found = connection.scalars(select(imports.c.id).where(*its).order_by(imports.c.id))
            return [public_id(each) for each in found]

    def save(self, svix_id: str, customer_id: str | None, record: Record) -> None:
        """It comes after the change. If it is lost, the next import finds both sides equal."""
        record = replace(record, account=self.account)
        if self.dry_run or self.record(svix_id) == record:
            return
        encrypted = self.services.encryptor.encrypt(msgspec.json.encode(record))
        owner = customer_id and self.actor.stored_id(customer_id)
        values = {"account": self.account, "customer_id": owner, "state": encrypted}
        with self.services.database.write() as connection:
            environments.hold(connection, [self.actor.environment])
            saving = upsert(connection, imports).values(id=self.actor.stored_id(svix_id), **values)
            connection.execute(saving.on_conflict_do_update(index_elements=[imports.c.id], set_=values))
