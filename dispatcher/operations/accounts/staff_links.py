"""Links that let a member of staff in once: an invitation, and the command line's way back in.

Neither is ever mailed. Whoever makes one passes it on.
"""

from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from dispatcher.common import clock, tokens
from dispatcher.common.errors import Conflict, Unauthenticated
from dispatcher.common.settings import Settings
from dispatcher.db.tables import staff_accounts, staff_links
from dispatcher.engine import audit
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import keys, passwords, staff, staff_sessions
from dispatcher.operations.accounts.staff import AccountRow
from dispatcher.operations.accounts.staff_sessions import Browser

PREFIX = "dsl"
Purpose = Literal["invitation", "sign_in"]
_LIFETIMES: dict[Purpose, timedelta] = {"invitation": timedelta(days=7), "sign_in": timedelta(minutes=15)}


def invite(services: Services, actor: Actor, typed: str, role: str, token: str) -> None:
    """Inviting someone again ends their earlier link, but never changes their role."""
    actor.require("administer")
    new = staff.checked(staff.address_of(services, typed), role)
    with services.database.write() as connection:
        account = staff.insert(connection, new) or staff.find(connection, new.email)
        if account.role != new.role and not account.sign_in_method(services.settings):
            raise Conflict(
                f"{new.email} is already invited as {account.role}. Change their role in the list."
            )
        _invite(services.settings, connection, actor, account, token)


def renew_invitation(services: Services, actor: Actor, email: str, seen: str, token: str) -> None:
    """For an account that exists, and still has the role `seen` that a form showed."""
    actor.require("administer")
    with services.database.write() as connection:
        account = staff.find(connection, email)
        staff.require_role_unchanged(account, seen)
        _invite(services.settings, connection, actor, account, token)


def for_signing_in(services: Services, actor: Actor, email: str) -> str:
    """It works while passwords are off and the identity provider is down."""
    actor.require("administer")
    token = tokens.new(PREFIX)
    with services.database.write() as connection:
        account = staff.find(connection, email)
        _issue(connection, actor, account, "sign_in", token)
        audit.record(connection, actor, "staff.link_created", target=account.email)
    return url(services.settings, token)


def url(settings: Settings, token: str) -> str:
    return f"{settings.public_url}/staff/sign-in/link?token={token}"


def look_up(services: Services, token: str) -> Row[Any] | None:
    """This does not use the link up, since chat programs open the links that are pasted into them."""
    with services.database.read() as connection:
        return _live(services.settings, connection, token)


def use(services: Services, token: str, password: str, repeated: str, browser: Browser) -> str:
    """The session's token. Only an invitation takes a password."""
    if link := look_up(services, token):
        if is_invitation := link.purpose == "invitation":
            staff_sessions.require_passwords(services.settings)
        password_hash = passwords.hashed(password, repeated) if is_invitation else None
        with services.database.write() as connection:
            account = staff.locked(connection, id=link.account_id)
            using = staff_links.delete().where(staff_links.c.digest == tokens.digest(token))
            if account and connection.execute(using).rowcount:
                if password_hash:
                    staff.replace_password(connection, account.as_actor(), account, password_hash)
                return staff_sessions.start(
                    services, connection, account, "password" if is_invitation else "link", browser
                )
    staff_sessions.record_failure(services, browser, "link", "invalid_link")
    raise rejection()


def rejection() -> Unauthenticated:
    return Unauthenticated(
        "That link has been used, has expired or was replaced. If you have a password, sign in with it."
        " Otherwise ask an admin for a new link.",
        code="invalid_link",
    )


def _live(settings: Settings, connection: Connection, token: str) -> Row[Any] | None:
    its = select(*staff_links.c["account_id", "purpose"], *staff_accounts.c["email", "role"])
    is_live = staff_links.c.digest == tokens.digest(token), staff_links.c.expires_at > clock.now()
    has_creator = keys.creator_is_live(staff_links.c.maker, settings.api_key)
    return connection.execute(its.join(staff_accounts).where(*is_live, has_creator)).first()


def _invite(
    settings: Settings, connection: Connection, actor: Actor, account: AccountRow, token: str
) -> None:
    """The same `token` again does nothing."""
    if not settings.staff_passwords:
        raise Conflict(
            "Passwords are turned off here. Add them to a group at your identity provider instead."
        )
    if account.sign_in_method(settings):
        raise Conflict(f"{account.email} already has an account.")
    if earlier := _live(settings, connection, token):
        if earlier.account_id != account.id:
            raise Conflict("This form has already invited someone else. Fill it in again.")
        return
    _issue(connection, actor, account, "invitation", token)
    audit.record(connection, actor, "staff.invited", target=account.email, after={"role": account.role})


def _issue(connection: Connection, actor: Actor, account: AccountRow, purpose: Purpose, token: str) -> None:
    link = {"account_id": account.id, "purpose": purpose}
    connection.execute(staff_links.delete().filter_by(**link))
    expires_at = clock.now() + _LIFETIMES[purpose]
    connection.execute(
        staff_links.insert(),
        {"digest": tokens.digest(token), "expires_at": expires_at, "maker": actor.creator, **link},
    )
