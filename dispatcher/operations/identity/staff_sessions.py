"""Signing staff in and out. The account is read on every request, so a change to it applies at once."""

import math
from datetime import timedelta
from functools import cache

from sqlalchemy import select
from werkzeug.security import check_password_hash, generate_password_hash

from dispatcher.base import clock, tokens
from dispatcher.base.errors import Throttled, Unauthenticated
from dispatcher.contract.text import plural
from dispatcher.core.access import Actor
from dispatcher.operations.identity import staff
from dispatcher.services import Services
from dispatcher.store.sign_in_tables import staff_accounts, staff_sessions

SESSION_LENGTH = timedelta(hours=12)


def sign_in(services: Services, email: str, password: str, address: str) -> str:
    """The new session's token. `address` is the caller's IP address."""
    email = staff.normal_email(email)
    theirs = select(staff_accounts).where(staff_accounts.c.email == (email if email.isprintable() else ""))
    this_try = {"email": tokens.digest(email), "address": address}
    if wait := staff.SIGN_IN_THROTTLE.count(services.database, **this_try):
        raise Throttled(
            f"Too many sign-ins have failed. Wait {plural(math.ceil(wait / 60), 'minute')}, then try again."
        )
    with services.database.read() as connection:
        account = connection.execute(theirs).first()
    wrong = Unauthenticated("The email address or the password is wrong.")
    if not check_password_hash(account.password_hash if account else _decoy(), password.strip()):
        raise wrong
    assert account

    token, now = tokens.new("dss"), clock.now()
    unchanged = staff_accounts.update().where(
        staff_accounts.c.id == account.id, staff_accounts.c.password_hash == account.password_hash
    )
    with services.database.write() as connection:
        if not connection.execute(unchanged.values(signed_in_at=now)).rowcount:
            raise wrong
        staff.SIGN_IN_THROTTLE.forgive(connection, **this_try)
        connection.execute(
            staff_sessions.delete().where(
                staff_sessions.c.account_id == account.id, staff_sessions.c.expires_at < now
            )
        )
        session = {"account_id": account.id, "expires_at": now + SESSION_LENGTH}
        connection.execute(staff_sessions.insert(), {"digest": tokens.digest(token), **session})
    return token


def authenticate(services: Services, token: str) -> Actor:
    live = (
        select(staff_accounts.c.email, staff_accounts.c.role)
        .join(staff_sessions)
        .where(staff_sessions.c.digest == tokens.digest(token), staff_sessions.c.expires_at > clock.now())
    )
    with services.database.read() as connection:
        account = connection.execute(live).first()
    if account is None:
        raise Unauthenticated("Your session has ended.", code="signed_out")
    return Actor(f"staff:{account.email}", account.role)


def sign_out(services: Services, token: str) -> None:
    with services.database.write() as connection:
        connection.execute(staff_sessions.delete().where(staff_sessions.c.digest == tokens.digest(token)))


@cache
def _decoy() -> str:
    """Checked in place of a missing account's hash, so that the time taken does not reveal who has one."""
    return generate_password_hash(tokens.new("decoy"))
