"""Who made each link and poll token, links' return URLs, and who has unsubscribed from e-mail.

Only the audit log knows who made the links and tokens that exist, and who has unsubscribed so far.
"""

import hashlib
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from dispatcher.common import clock, ids
from dispatcher.db.columns import Json, Key, Timestamp
from dispatcher.migrations import chunks

revision = "0012"
down_revision = "0011"


_AUDIT = chunks.table("audit_log", "id", "actor", "action", "customer_id", "target", before=Json, after=Json)
_KEYS = chunks.table(
    "api_keys",
    "id",
    "name",
    "scope",
    "customer_id",
    **dict.fromkeys(["created_at", "revoked_at", "expires_at"], Timestamp()),
)
_ACCOUNTS = chunks.table("staff_accounts", "id", "email")
_LINKS = chunks.table("portal_links", "digest", "customer_id", "maker", expires_at=Timestamp())
_STAFF_LINKS = chunks.table("staff_links", "account_id", "purpose", "maker")
_ENDPOINTS = chunks.table("endpoints", "id", "customer_id", "poll_digest", "poll_maker")
_CUSTOMERS = chunks.table("customers", "id", alert_emails=Json)
_UNSUBSCRIBES = chunks.table("unsubscribes", "digest")
# No key or account has this id, so what it made has ended.
_ENDED = "ended"
_LONGEST_LINK = timedelta(days=31)
_AT_ONCE = 5000


def upgrade() -> None:
    op.add_column("webhook_portal_links", sa.Column("return_url", sa.Text()))
    op.add_column("webhook_portal_links", sa.Column("maker", Key))
    op.add_column("webhook_staff_links", sa.Column("maker", Key))
    op.add_column("webhook_endpoints", sa.Column("poll_maker", Key))
    op.add_column("webhook_customers", sa.Column("unsubscribed_emails", Json))
    op.create_table(
        "webhook_unsubscribes",
        sa.Column("digest", Key, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="webhook_unsubscribes_pkey"),
    )
    _find_makers(op.get_bind())
    _find_unsubscribes(op.get_bind())


def _find_makers(connection: sa.Connection) -> None:
    keys = defaultdict(list)
    for key in connection.execute(sa.select(_KEYS)):
        keys[f"key:{key.name}"].append(key)
    accounts: dict[str, str] = {
        f"staff:{row.email}": row.id for row in connection.execute(sa.select(_ACCOUNTS))
    }
    entries = _AUDIT.c

    def latest(action: str, *conditions: sa.ColumnElement[bool]) -> Any:
        matching = sa.select(_AUDIT).where(entries.action == action, *conditions)
        return connection.execute(matching.order_by(entries.id.desc()).limit(1)).first()

    def maker(entry: Any) -> str | None:
        if entry and entry.actor.startswith("portal:"):
            visitor = "portal:" + sa.func.coalesce(entries.after["actor"].as_string(), entries.customer_id)
            theirs = entries.customer_id == entry.customer_id, visitor == entry.actor
            entry = latest("portal_link.created", entries.id < entry.id, *theirs)
        if entry is None:
            return None
        if entry.actor.startswith("staff:"):
            return accounts.get(entry.actor, _ENDED)
        possible = [each for each in keys[entry.actor] if _could_have_made(each, entry)]
        if entry.customer_id == "_system" and any(each.scope == "portal" for each in possible):
            return _ENDED
        # Names are not unique. The key that lasts longest is the guess that stops no consumer early.
        return str(max(possible, key=_lifetime).id) if possible else None

    # In a few statements however many links there are, since emits wait meanwhile.
    now, by_maker = clock.now(), defaultdict(list)
    links = connection.execute(sa.select(_LINKS).where(_LINKS.c.expires_at > now)).all()
    lately = entries.action == "portal_link.created", entries.id > ids.floor("aud", now - _LONGEST_LINK)
    unexpired = entries.after["expires_at"].as_string() >= now.date().isoformat()
    created = connection.execute(sa.select(_AUDIT).where(*lately, unexpired)) if links else ()
    by_end = {(each.customer_id, each.after["expires_at"]): each for each in created}
    for link in links:
        by_maker[maker(by_end.get((link.customer_id, msgspec.to_builtins(link.expires_at))))].append(
            link.digest
        )
    for name, digests in by_maker.items():
        for start in range(0, len(digests), _AT_ONCE):
            some = _LINKS.c.digest.in_(digests[start : start + _AT_ONCE])
            connection.execute(_LINKS.update().where(some).values(maker=name))
    for row in connection.execute(sa.select(_ENDPOINTS).where(_ENDPOINTS.c.poll_digest.is_not(None))).all():
        made = latest("poll_token.created", entries.target == row.id)
        connection.execute(_ENDPOINTS.update().filter_by(id=row.id).values(poll_maker=maker(made)))
    for name, account_id in accounts.items():
        made = latest("staff.invited", entries.target == name.removeprefix("staff:"))
        invitation = _STAFF_LINKS.update().filter_by(account_id=account_id, purpose="invitation")
        connection.execute(invitation.values(maker=maker(made)))


def _lifetime(key: Any) -> tuple[datetime, str]:
    return min(filter(None, [key.revoked_at, key.expires_at, datetime.max.replace(tzinfo=UTC)])), key.id


def _could_have_made(key: Any, entry: Any) -> bool:
    at = ids.created_at(entry.id)
    return (
        key.scope in ("admin", "portal" if entry.action == "portal_link.created" else "customer")
        and key.customer_id in (None, entry.customer_id)
        and key.created_at <= at
        and all(at < end for end in (key.revoked_at, key.expires_at) if end)
    )


def _find_unsubscribes(connection: sa.Connection) -> None:
    """A letter's link removed its reader's address in their name. Listing oneself again undid that."""
    entries = _AUDIT.c
    changes = sa.select(_AUDIT).where(entries.action == "customer.updated", entries.actor.like("portal:%@%"))
    has_left: dict[tuple[str, str], bool] = {}
    for entry in connection.execute(changes.order_by(entries.id)):
        address = entry.actor.removeprefix("portal:").lower()
        was, now = (
            address in ((each or {}).get("alert_emails") or ()) for each in (entry.before, entry.after)
        )
        if was != now:
            has_left[entry.customer_id, address] = was
    digests: dict[str, set[str]] = {}
    for (customer_id, address), left in has_left.items():
        theirs = entries.customer_id == customer_id, entries.after["to"].as_string() == address
        written_to = sa.select(entries.id).where(entries.action == "letter.sent", *theirs)
        if left and connection.scalar(written_to.limit(1)):  # Without a letter they could not undo it.
            digests.setdefault(customer_id, set()).add(_digest(customer_id, address))
    for customer_id, found in digests.items():
        # Adding the address again was how a reader came back, so one that is listed now stays.
        listed = connection.scalar(sa.select(_CUSTOMERS.c.alert_emails).filter_by(id=customer_id)) or []
        for digest in found - {_digest(customer_id, each) for each in listed}:
            connection.execute(_UNSUBSCRIBES.insert(), {"digest": digest})


def _digest(customer_id: str, address: str) -> str:
    name, _, domain = address.rpartition("@")
    name = name.partition("+")[0] or name
    if domain in ("gmail.com", "googlemail.com"):
        name, domain = name.replace(".", ""), "gmail.com"
    return hashlib.sha256(f"{customer_id} {name}@{domain}".encode()).hexdigest()
