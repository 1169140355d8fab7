"""Staff accounts, for the console.

An `email` is exactly as it is stored, which is how a page's form has it. `address_of` reads a `typed` one.
"""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection, select

from dispatcher.common import clock, ids, tokens
from dispatcher.common.errors import Conflict, NotFound
from dispatcher.common.settings import Settings
from dispatcher.contract import addresses, documents
from dispatcher.contract.administration import NewAccount
from dispatcher.contract.fields import StaffRole
from dispatcher.db.records import Record
from dispatcher.db.statements import upsert
from dispatcher.db.tables import sign_in_tries, staff_accounts, staff_links, staff_sessions
from dispatcher.db.throttle import Throttle
from dispatcher.engine import audit
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import passwords

# The tightest limit is on the pair, so that a stranger's guesses do not lock an account's owner out.
SIGN_IN_THROTTLE = Throttle(
    sign_in_tries, timedelta(minutes=15), {("email", "address"): 5, ("email",): 50, ("address",): 50}
)


class Account(Struct, kw_only=True):
    """`signs_in_by` is None for an account that cannot sign in, as before it accepts its invitation."""

    email: str
    role: StaffRole
    created_at: datetime
    signed_in_at: datetime | None
    signs_in_by: Literal["sso", "password"] | None


class AccountRow(Record, frozen=True):
    table = staff_accounts

    id: str
    email: str
    role: StaffRole
    password_hash: str
    issuer: str | None
    subject: str | None
    created_at: datetime
    signed_in_at: datetime | None

    def sign_in_method(self, settings: Settings) -> Literal["sso", "password"] | None:
        if self.subject and self.issuer == settings.oidc_issuer:
            return "sso"
        return "password" if self.password_hash and settings.staff_passwords else None

    def view(self, settings: Settings) -> Account:
        return self.to(Account, signs_in_by=self.sign_in_method(settings))

    def as_actor(self) -> Actor:
        return Actor(f"staff:{self.email}", self.role, creator=self.id, in_all_environments=True)


def new_password() -> str:
    return "-".join(secrets.token_hex(3) for _ in range(4))


def normal_email(typed: str) -> str:
    return typed.strip().lower()


def checked(email: str, role: str = "support") -> NewAccount:
    return documents.convert({"email": normal_email(email), "role": role}, NewAccount)


def address_of(services: Services, typed: str) -> str:
    """The address of the account that someone means by what they pasted, whether it exists or not."""
    with services.database.read() as connection:
        stored = connection.scalars(select(staff_accounts.c.email)).all()
    return exact if (exact := normal_email(typed)) in stored else addresses.read_one(typed)


def add(services: Services, actor: Actor, typed: str, role: StaffRole, password: str) -> Account:
    actor.require("administer")
    new, password_hash = checked(address_of(services, typed), role), passwords.hashed(password)
    with services.database.write() as connection:
        row = insert(connection, new, password_hash=password_hash)
        if row is None:
            raise Conflict(f"{new.email} already has an account. Change its role or password instead.")
        audit.record(connection, actor, "staff.added", target=new.email, after={"role": new.role})
    return row.view(services.settings)


def list_accounts(services: Services, actor: Actor) -> list[Account]:
    actor.require("administer")
    with services.database.read() as connection:
        rows = AccountRow.all(connection, AccountRow.select().order_by(staff_accounts.c.email))
        return [row.view(services.settings) for row in rows]


def set_role(services: Services, actor: Actor, email: str, role: str, seen: str | None = None) -> None:
    """`seen` is the role that a form showed."""
    actor.require("administer")
    wanted = checked(email, role)
    with services.database.write() as connection:
        admins = _lock_admins(connection)
        account = find(connection, email)
        if account.role == wanted.role:
            return
        require_role_unchanged(account, seen)
        if actor.staff_email and account.sign_in_method(services.settings) == "sso":
            raise Conflict(f"The role of {account.email} comes from their groups. Change those instead.")
        _require_another_admin(services.settings, actor, account, admins)
        change(connection, actor, account, role=wanted.role)


def set_password(services: Services, actor: Actor, email: str, password: str) -> None:
    actor.require("administer")
    password_hash = passwords.hashed(password)
    with services.database.write() as connection:
        replace_password(connection, actor, find(connection, email), password_hash)


def remove(services: Services, actor: Actor, email: str) -> None:
    actor.require("administer")
    with services.database.write() as connection:
        admins = _lock_admins(connection)
        account = find(connection, email)
        _require_another_admin(services.settings, actor, account, admins)
        connection.execute(staff_accounts.delete().where(staff_accounts.c.id == account.id))
        audit.record(connection, actor, "staff.removed", target=account.email, before={"role": account.role})


def why_must_stay(own_email: str | None, accounts: Sequence[Account]) -> str | None:
    """Why an admin cannot remove or demote themselves, if they cannot.

    Only a password is sure to work. The identity provider may have dropped anyone since their last sign-in.
    """
    methods = {each.signs_in_by for each in accounts if each.role == "admin" and each.email != own_email}
    if "password" in methods:
        return None
    if "sso" in methods:
        return (
            "You may be the last admin who can sign in, since single sign-on can refuse the others."
            " Ask one of them to make this change."
        )
    return "You are the last admin who can sign in. Make someone else an admin first."


def require_role_unchanged(account: AccountRow, seen: str | None) -> None:
    if seen not in (None, account.role):
        raise Conflict(
            f"{account.email} was made {account.role} after you opened the page, so nothing was changed.",
            code="changed",
        )


def insert(connection: Connection, new: NewAccount, **others: str) -> AccountRow | None:
    """None if its address or its identity has an account already."""
    values = {"id": ids.new("usr"), "email": new.email, "role": new.role, "password_hash": "", **others}
    adding = upsert(connection, staff_accounts).values(created_at=clock.now(), **values)
    return AccountRow.first(connection, adding.on_conflict_do_nothing().returning(*AccountRow.columns()))


def update(connection: Connection, account: AccountRow, **values: Any) -> AccountRow:
    changing = staff_accounts.update().where(staff_accounts.c.id == account.id).values(values)
    return AccountRow.one(connection, changing.returning(*AccountRow.columns()))


def change(connection: Connection, actor: Actor, account: AccountRow, **wanted: str) -> AccountRow:
    """An `update` that the audit log shows."""
    if changed := {name: value for name, value in wanted.items() if getattr(account, name) != value}:
        before = {name: getattr(account, name) for name in changed}
        account = update(connection, account, **changed)
        audit.record(connection, actor, "staff.updated", target=account.email, before=before, after=changed)
    return account


def locked(connection: Connection, **columns: str) -> AccountRow | None:
    having = (staff_accounts.c[name] == value for name, value in columns.items())
    return AccountRow.first(connection, AccountRow.select().where(*having).with_for_update())


def find(connection: Connection, email: str) -> AccountRow:
    wanted = checked(email).email
    if row := locked(connection, email=wanted):
        return row
    raise NotFound(f"{wanted} has no account. `dispatcher staff list` shows those that exist.")


def replace_password(
    connection: Connection, actor: Actor, account: AccountRow, password_hash: str, except_token: str = ""
) -> None:
    """Also ends the account's sessions, and resets the throttle on its failed sign-ins."""
    update(connection, account, password_hash=password_hash)
    end_sessions(connection, account, except_token)
    SIGN_IN_THROTTLE.forgive(connection, email=tokens.digest(account.email))
    audit.record(connection, actor, "staff.password_changed", target=account.email)


def end_sessions(connection: Connection, account: AccountRow, except_token: str = "") -> int:
    """Also ends the account's invitation and sign-in links. Returns how many sessions ended."""
    connection.execute(staff_links.delete().where(staff_links.c.account_id == account.id))
    others = staff_sessions.c.account_id == account.id, staff_sessions.c.digest != tokens.digest(except_token)
    return connection.execute(staff_sessions.delete().where(*others)).rowcount


def _lock_admins(connection: Connection) -> list[AccountRow]:
    """Locks every admin in a fixed order, so that two admins cannot remove each other at once."""
    admins = AccountRow.select().where(staff_accounts.c.role == "admin").order_by(staff_accounts.c.id)
    return AccountRow.all(connection, admins.with_for_update())


def _require_another_admin(
    settings: Settings, actor: Actor, leaving: AccountRow, admins: list[AccountRow]
) -> None:
    """An admin who changes another is the one who stays. The command line needs none: it can add one."""
    if not actor.staff_email or leaving.role != "admin":
        return
    if not any(each.email == actor.staff_email for each in admins):
        raise Conflict("You are no longer an admin, so nothing was changed.", code="changed")
    accounts = [each.view(settings) for each in admins]
    if leaving.email == actor.staff_email and (reason := why_must_stay(leaving.email, accounts)):
        raise Conflict(reason, code="last_admin")
