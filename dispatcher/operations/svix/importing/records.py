"""What imports remember of each application, endpoint and event type, and which account it came from."""

from collections.abc import Collection

import msgspec
from sqlalchemy import select

from dispatcher.db.import_tables import imports
from dispatcher.db.statements import among, upsert
from dispatcher.db.tables import customers
from dispatcher.engine.services import Services


class State(msgspec.Struct, frozen=True, kw_only=True):
    """It is stored encrypted, since a short secret can be guessed from its digest."""

    # See merging.py.
    digests: dict[str, str] = {}
    # Of an endpoint: digests of all that it has ever lacked, and whether its pause is an import's.
    lacked: frozenset[str] = frozenset()
    is_paused: bool = False


class Record(msgspec.Struct, frozen=True):
    account: str
    state: State


class Records:
    """Svix's open server does not name its accounts, so one is known by its token or by its applications."""

    def __init__(self, services: Services, token_id: str, app_ids: Collection[str], *, dry_run: bool) -> None:
        self._services, self._dry_run = services, dry_run
        known = select(imports.c.account).where(among(imports.c.id, [token_id, *app_ids]))
        unrecorded = select(customers.c.id).where(
            among(customers.c.app_id, list(app_ids)),
            ~select(imports.c.id).where(imports.c.id == customers.c.app_id).exists(),
        )
        with services.database.read() as connection:
            self.account: str = connection.scalar(known.order_by(imports.c.id).limit(1)) or token_id
            # Whether a release that kept no records imported this account.
            self.has_unrecorded = bool(connection.scalar(unrecorded.limit(1)))
        self.save(token_id, None, State())

    def get(self, svix_id: str) -> Record | None:
        with self._services.database.read() as connection:
            row = connection.execute(select(imports).where(imports.c.id == svix_id)).first()
        if row is None:
            return None
        stored = self._services.encryptor.decrypt(row.state) if row.state else b"{}"
        return Record(row.account, msgspec.json.decode(stored, type=State))

    def ids(self, prefix: str) -> list[str]:
        """This account's."""
        its = imports.c.account == self.account, imports.c.id.startswith(prefix)
        with self._services.database.read() as connection:
            return list(connection.scalars(select(imports.c.id).where(*its).order_by(imports.c.id)))

    def save(self, svix_id: str, customer_id: str | None, state: State) -> None:
        """It comes after the change. If it is lost, the next import finds both sides equal."""
        if self._dry_run or self.get(svix_id) == Record(self.account, state):
            return
        sealed = self._services.encryptor.encrypt(msgspec.json.encode(state))
        values = {"account": self.account, "customer_id": customer_id, "state": sealed}
        with self._services.database.write() as connection:
            saving = upsert(connection, imports).values(id=svix_id, **values)
            connection.execute(saving.on_conflict_do_update(index_elements=[imports.c.id], set_=values))
