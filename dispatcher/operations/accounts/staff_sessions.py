"""Staff's sessions and own passwords. The account is read on every request, so a change applies at once."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, and_, select

from dispatcher.common import clock, tokens
from dispatcher.common.errors import Forbidden, Invalid, Overloaded, Throttled, Unauthenticated
from dispatcher.common.settings import Settings
from dispatcher.contract.text import plural, storable
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.statements import among
from dispatcher.db.tables import staff_accounts, staff_sessions
from dispatcher.engine import audit
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.accounts import passwords, staff
from dispatcher.operations.accounts.staff import Account, AccountRow

SESSION_LENGTH = timedelta(hours=12)
_FAILED = "staff.sign_in_failed"

Method = Literal["password", "sso", "link"]


class Browser(NamedTuple):
    """Its IP address, and the token of the session that it may have already."""

    ip: str
    token: str = ""

    @property
    def shown_ip(self) -> str:
        """Behind a proxy it comes from a header, and may be anything."""
        return storable(self.ip, 64)


def sign_in(services: Services, typed: str, password: str, browser: Browser) -> str:
    """The session's token."""
    require_passwords(services.settings)
    email = staff.normal_email(typed)
    with suppress(Invalid):  # It then fails, and is throttled, like any address that has no account.
        email = staff.address_of(services, typed)
    account = _check_password(services, email, password, browser)
    with services.database.write() as connection:
        if account and staff.locked(connection, id=account.id, password_hash=account.password_hash):
            staff.SIGN_IN_THROTTLE.forgive(connection, email=tokens.digest(account.email), address=browser.ip)
            return start(services, connection, account, "password", browser)
    raise Unauthenticated("The e-mail address or the password is wrong.")


def start(
    services: Services, connection: Connection, account: AccountRow, method: Method, browser: Browser
) -> str:
    """A browser that is signed in as them keeps its session, so that its other tabs' forms go on working."""
    now, theirs = clock.now(), staff_sessions.c.account_id == account.id
    actor = staff.update(connection, account, signed_in_at=now).as_actor()
    how = {"method": method, "ip": browser.shown_ip}
    audit.record(connection, actor, "staff.signed_in", target=account.email, after=how)
    present = _account_of(services.settings, connection, browser.token)
    if present and present.id == account.id:
        return browser.token
    is_over = _has(browser.token) | (theirs & (staff_sessions.c.expires_at < now))
    connection.execute(staff_sessions.delete().where(is_over))
    token, session = tokens.new("dss"), {"account_id": account.id, "expires_at": now + SESSION_LENGTH}
    connection.execute(staff_sessions.insert(), {"digest": tokens.digest(token), **session, **how})
    return token


def record_failure(
    services: Services, browser: Browser, method: Method, reason: str, email: str | None = None
) -> None:
    """Without an address, anyone can repeat it at no cost, so it is recorded once in a while."""
    who, how = email or browser.shown_ip, {"method": method, "ip": browser.shown_ip, "reason": reason}
    anonymous = Actor(f"anonymous:{who}", "viewer")
    if email is None and method != "password":
        audit.record_once(services, anonymous, _FAILED, who, after=how)
    elif reason == Throttled.code:
        audit.record_once(services, anonymous, "staff.sign_in_throttled", who, after=how)
    else:
        with services.database.write() as connection:
            audit.record(connection, anonymous, _FAILED, target=who, after=how)


class StaffAuth:
    """Concurrent look-ups share a query, so a flood of them holds up no member of staff."""

    def __init__(self, services: Services, gather: Callable[[], object] = lambda: None) -> None:
        self._services, self._look_up = services, GroupCommit(self._read, gather=gather)

    def authenticate(self, token: str) -> Actor:
        return _required(self._look_up(tokens.digest(token))).as_actor()

    def _read(self, digests: list[str]) -> list[AccountRow | None]:
        with self._services.database.read() as connection:
            return _accounts_of(self._services.settings, connection, digests)


def sign_out(services: Services, token: str) -> None:
    with services.database.write() as connection:
        if account := _account_of(services.settings, connection, token):
            audit.record(connection, account.as_actor(), "staff.signed_out", target=account.email)
        connection.execute(staff_sessions.delete().where(_has(token)))


def own_account(services: Services, token: str) -> tuple[Account, Sequence[RowMapping]]:
    """With its live sessions, newest first."""
    sessions = select(*staff_sessions.c["method", "ip", "expires_at"], _has(token).label("is_this"))
    with services.database.read() as connection:
        account = _required(_account_of(services.settings, connection, token))
        theirs = sessions.where(staff_sessions.c.account_id == account.id, _is_live(services.settings))
        found = connection.execute(theirs.order_by(staff_sessions.c.expires_at.desc())).mappings().all()
    return account.view(services.settings), found


def end_others(services: Services, token: str) -> None:
    with services.database.write() as connection:
        account = _required(_account_of(services.settings, connection, token))
        if count := staff.end_sessions(connection, account, except_token=token):
            actor, ended = account.as_actor(), {"count": count}
            audit.record(connection, actor, "staff.sessions_ended", target=account.email, after=ended)


def change_password(services: Services, browser: Browser, present: str, wanted: str, repeated: str) -> None:
    """Their other sessions end. The present password is asked for, since a screen may be left unlocked."""
    require_passwords(services.settings)
    password_hash = passwords.hashed(wanted, repeated)
    with services.database.read() as connection:
        signed_in = _required(_account_of(services.settings, connection, browser.token))
    account = _check_password(services, signed_in.email, present, browser)
    with services.database.write() as connection:
        if not (account and staff.locked(connection, id=account.id, password_hash=account.password_hash)):
            raise Invalid("is wrong.", field="present_password")
        staff.replace_password(
            connection, account.as_actor(), account, password_hash, except_token=browser.token
        )


def require_passwords(settings: Settings) -> None:
    if not settings.staff_passwords:
        raise Forbidden("Passwords are turned off here. Use single sign-on.", code="passwords_off")


def _check_password(services: Services, email: str, password: str, browser: Browser) -> AccountRow | None:
    """A failure names only an address that has an account, since people type passwords there too."""
    theirs = AccountRow.select().where(staff_accounts.c.email == (email if email.isprintable() else ""))
    traits = {"email": tokens.digest(email), "address": browser.ip}
    wait = staff.SIGN_IN_THROTTLE.count(services.database, **traits)
    with services.database.read() as connection:
        account = AccountRow.first(connection, theirs)
    known = account.email if account else None
    if wait:
        record_failure(services, browser, "password", Throttled.code, known)
        raise Throttled(
            f"Too many sign-ins have failed. Wait {plural(math.ceil(wait / 60), 'minute')}, then try again."
        )
    try:
        if passwords.matches(password, account.password_hash if account else None):
            return account
    except Overloaded:
        staff.SIGN_IN_THROTTLE.take_back(services.database, **traits)
        raise
    record_failure(services, browser, "password", "wrong_password" if account else "no_account", known)
    return None


def _has(token: str) -> ColumnElement[bool]:
    return staff_sessions.c.digest == tokens.digest(token)


def _is_live(settings: Settings) -> ColumnElement[bool]:
    """Turning a sign-in method off ends the sessions that it opened."""
    methods = ["link", *["password"] * settings.staff_passwords, *["sso"] * bool(settings.oidc_issuer)]
    return and_(staff_sessions.c.expires_at > clock.now(), staff_sessions.c.method.in_(methods))


def _accounts_of(settings: Settings, connection: Connection, digests: list[str]) -> list[AccountRow | None]:
    """None for a session that has ended, or never was."""
    live = among(staff_sessions.c.digest, set(digests)), _is_live(settings)
    theirs = AccountRow.select().add_columns(staff_sessions.c.digest).join(staff_sessions).where(*live)
    found = {digest: AccountRow(*fields) for *fields, digest in connection.execute(theirs)}
    return list(map(found.get, digests))


def _account_of(settings: Settings, connection: Connection, token: str) -> AccountRow | None:
    return _accounts_of(settings, connection, [tokens.digest(token)])[0]


def _required(account: AccountRow | None) -> AccountRow:
    if account:
        return account
    raise Unauthenticated("Your session has ended.", code="signed_out")
