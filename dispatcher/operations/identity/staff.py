"""Staff accounts, for the console."""

import secrets
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection
from werkzeug.security import generate_password_hash

from dispatcher.base import clock, ids, tokens
from dispatcher.base.errors import Conflict, Invalid, NotFound
from dispatcher.contract import documents
from dispatcher.contract.inputs import NewAccount, StaffRole
from dispatcher.core import audit
from dispatcher.core.access import Actor
from dispatcher.services import Services
from dispatcher.store.records import Record
from dispatcher.store.sign_in_tables import sign_in_tries, staff_accounts, staff_sessions
from dispatcher.store.statements import upsert
from dispatcher.store.throttle import Throttle

SHORTEST_PASSWORD = 12
# The tightest limit is on the pair, so that a stranger's guesses do not lock an account's owner out.
SIGN_IN_THROTTLE = Throttle(
    sign_in_tries, timedelta(minutes=15), {("email", "address"): 5, ("email",): 50, ("address",): 50}
)


class Account(Struct, kw_only=True):
    email: str
    role: StaffRole
    created_at: datetime
    signed_in_at: datetime | None


class _AccountRow(Record, frozen=True):
    table = staff_accounts

    id: str
    email: str
    role: str
    created_at: datetime
    signed_in_at: datetime | None


def new_password() -> str:
    return "-".join(secrets.token_hex(3) for _ in range(4))


def normal_email(typed: str) -> str:
    return typed.strip().lower()


def add(services: Services, actor: Actor, email: str, role: StaffRole, password: str) -> Account:
    actor.require("administer")
    new = documents.convert({"email": normal_email(email), "role": role}, NewAccount)
    values = {"id": ids.new("usr"), "email": new.email, "role": new.role, "password_hash": _hash(password)}
    with services.database.write() as connection:
        adding = upsert(connection, staff_accounts).values(created_at=clock.now(), **values)
        row = _AccountRow.first(connection, adding.on_conflict_do_nothing().returning(*_AccountRow.columns()))
        if row is None:
            raise Conflict(f"{new.email} already has an account. Change its role or password instead.")
        audit.record(connection, actor, "staff.added", target=new.email, after={"role": new.role})
    return row.to(Account)


def list_accounts(services: Services, actor: Actor) -> list[Account]:
    actor.require("administer")
    with services.database.read() as connection:
        rows = _AccountRow.all(connection, _AccountRow.select().order_by(staff_accounts.c.email))
        return [row.to(Account) for row in rows]


def set_role(services: Services, actor: Actor, email: str, role: StaffRole) -> None:
    with services.database.write() as connection:
        account = _find(connection, actor, email)
        connection.execute(staff_accounts.update().where(staff_accounts.c.id == account.id), {"role": role})
        before, after = {"role": account.role}, {"role": role}
        audit.record(connection, actor, "staff.updated", target=account.email, before=before, after=after)


def set_password(services: Services, actor: Actor, email: str, password: str) -> None:
    """Also ends the account's sessions and forgives its failed sign-ins."""
    values = {"password_hash": _hash(password)}
    with services.database.write() as connection:
        account = _find(connection, actor, email)
        connection.execute(staff_accounts.update().where(staff_accounts.c.id == account.id), values)
        connection.execute(staff_sessions.delete().where(staff_sessions.c.account_id == account.id))
        SIGN_IN_THROTTLE.forgive(connection, email=tokens.digest(account.email))
        audit.record(connection, actor, "staff.password_changed", target=account.email)


def remove(services: Services, actor: Actor, email: str) -> None:
    with services.database.write() as connection:
        account = _find(connection, actor, email)
        connection.execute(staff_accounts.delete().where(staff_accounts.c.id == account.id))
        audit.record(connection, actor, "staff.removed", target=account.email, before={"role": account.role})


def _find(connection: Connection, actor: Actor, email: str) -> _AccountRow:
    actor.require("administer")
    wanted = documents.convert({"email": normal_email(email)}, NewAccount).email
    theirs = _AccountRow.select().where(staff_accounts.c.email == wanted)
    row = _AccountRow.first(connection, theirs.with_for_update())
    if row is None:
        raise NotFound(f"{wanted} has no account. `dispatcher staff list` shows those that exist.")
    return row


def _hash(password: str) -> str:
    """Spaces around a password come from pasting, so they count neither here nor at sign-in."""
    if len(password.strip()) < SHORTEST_PASSWORD:
        raise Invalid(f"needs {SHORTEST_PASSWORD} or more characters.", field="password")
    return generate_password_hash(password.strip())
