"""Signing staff in and out. The account is read on every request, so a change to it applies at once."""

from datetime import timedelta
from functools import cache

from sqlalchemy import Connection, and_, func, select
from werkzeug.security import check_password_hash, generate_password_hash

from dispatcher.base import clock, ids, tokens
from dispatcher.base.errors import Throttled, Unauthenticated
from dispatcher.core.access import Actor
from dispatcher.operations.identity import staff
from dispatcher.services import Services
from dispatcher.store.sign_in_tables import sign_in_tries, staff_accounts, staff_sessions

SESSION_LENGTH = timedelta(hours=12)
_THROTTLE_MINUTES = 15
# The tightest limit is on the pair, so that a stranger's guesses do not lock an account's owner out.
_TRIES_FOR_PAIR, _TRIES_FOR_EITHER = 5, 50


def sign_in(services: Services, email: str, password: str, address: str) -> str:
    """The new session's token. `address` is the caller's IP address."""
    email = staff.normal_email(email)
    theirs = select(staff_accounts).where(staff_accounts.c.email == (email if email.isprintable() else ""))
    _count_try(services, tokens.digest(email), address)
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
        connection.execute(
            sign_in_tries.delete().where(
                sign_in_tries.c.email == tokens.digest(email), sign_in_tries.c.address == address
            )
        )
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


def _count_try(services: Services, email_digest: str, address: str) -> None:
    """Committed before it is counted, so that guesses sent all at once see each other."""
    this_try = {"id": ids.new("try"), "email": email_digest, "address": address}
    stale = sign_in_tries.c.id < ids.floor("try", clock.after(-_THROTTLE_MINUTES * 60))
    with services.database.write() as connection:
        connection.execute(sign_in_tries.delete().where(stale))
        connection.execute(sign_in_tries.insert(), this_try)
    with services.database.write() as connection:
        if not _is_over_limit(connection, email_digest, address):
            return
        # A refused try tests no password, so it does not prolong the wait.
        connection.execute(sign_in_tries.delete().where(sign_in_tries.c.id == this_try["id"]))
    raise Throttled(f"Too many sign-ins have failed. Wait {_THROTTLE_MINUTES} minutes, then try again.")


def _is_over_limit(connection: Connection, email_digest: str, address: str) -> bool:
    same_email, same_address = sign_in_tries.c.email == email_digest, sign_in_tries.c.address == address
    limits = [
        (and_(same_email, same_address), _TRIES_FOR_PAIR),
        (same_email, _TRIES_FOR_EITHER),
        (same_address, _TRIES_FOR_EITHER),
    ]
    counting = select(func.count()).select_from(sign_in_tries)
    return any(connection.execute(counting.where(which)).scalar_one() > most for which, most in limits)


@cache
def _decoy() -> str:
    """Checked in place of a missing account's hash, so that the time taken does not reveal who has one."""
    return generate_password_hash(tokens.new("decoy"))
