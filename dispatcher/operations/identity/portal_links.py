"""Expiring links into one customer's portal. A visit lasts as long as the link that opened it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import select

from dispatcher.base import clock, tokens
from dispatcher.base.errors import Unauthenticated
from dispatcher.contract import documents
from dispatcher.contract.inputs import ForCustomer, NewPortalLink
from dispatcher.core import audit, customers
from dispatcher.core.access import SYSTEM, Actor, find
from dispatcher.services import Services
from dispatcher.store.rows import CustomerRow
from dispatcher.store.sign_in_tables import portal_links
from dispatcher.views import PortalLink

PREFIX = "dpl"
# An ended link is remembered for this long, so that its page can say when it ended.
REMEMBERED_FOR = timedelta(days=1)
_FORGET_AT_ONCE = 100


def create(
    services: Services, actor: Actor, customer_id: str, new: NewPortalLink, session: str | None = None
) -> PortalLink:
    """Not for a customer's key: a link names any visitor that it likes, and outlives the key that made it."""
    documents.convert({"customer": customer_id}, ForCustomer)
    actor.require_customer(customer_id)
    actor.require("link")
    token, expires_at = tokens.new(PREFIX), clock.after(new.expires_in)
    link: dict[str, Any] = {"read_only": new.read_only, "actor": new.actor, "expires_at": expires_at}
    link |= {
        name: value
        for name, value in {"session": session, "feature_flags": new.feature_flags}.items()
        if value
    }
    forgotten = (
        select(portal_links.c.digest)
        .where(portal_links.c.expires_at < clock.now() - REMEMBERED_FOR)
        .limit(_FORGET_AT_ONCE)
        .with_for_update(skip_locked=True)
        .correlate(None)
    )
    with services.database.write() as connection:
        customers.ensure(connection, [customer_id])
        connection.execute(portal_links.delete().where(portal_links.c.digest.in_(forgotten)))
        connection.execute(
            portal_links.insert(), {"digest": tokens.digest(token), "customer_id": customer_id, **link}
        )
        audit.record(connection, actor, "portal_link.created", customer=customer_id, after=link)
    look = f"&theme={new.theme}" * (new.theme != "auto") + "&hide_header=true" * new.hide_header
    return PortalLink(
        url=f"{services.settings.public_url}/portal/open?token={token}{look}", expires_at=expires_at
    )


def end_all(
    services: Services,
    actor: Actor,
    customer_id: str,
    *,
    after: float = 0,
    sessions: Sequence[str] | None = None,
) -> None:
    """Within `after` seconds. With `sessions`, only the links that were made for one of them."""
    end = clock.after(after)
    live = portal_links.update().where(
        portal_links.c.customer_id == customer_id, portal_links.c.expires_at > end
    )
    if sessions:
        live = live.where(portal_links.c.session.in_(sessions))
    actor.require_customer(customer_id)
    actor.require("link")
    with services.database.write() as connection:
        find(connection, SYSTEM, CustomerRow, customer_id)  # A portal key reads nothing itself.
        ended = {"count": connection.execute(live.values(expires_at=end)).rowcount}
        audit.record(connection, actor, "portal_links.ended", customer=customer_id, after=ended)


def end(services: Services, token: str) -> None:
    """For the link's own holder."""
    visitor = authenticate(services, token)
    with services.database.write() as connection:
        its = portal_links.update().where(portal_links.c.digest == tokens.digest(token))
        connection.execute(its.values(expires_at=clock.now()))
        audit.record(connection, visitor, "portal_links.ended", customer=visitor.customer, after={"count": 1})


def refusal(code: str) -> Unauthenticated:
    """By its code alone, so that a page can explain it once the token has left the address."""
    details = {
        "invalid_link": "It may have been cut short or changed, or have expired some time ago.",
        "expired_link": "Links last for a limited time, and this one's is over.",
    }
    if code in details:
        return Unauthenticated(details[code], code=code)
    return Unauthenticated("The portal opens only through a link.", code="no_visit")


def authenticate(services: Services, token: str) -> Actor:
    with services.database.read() as connection:
        link = connection.execute(
            select(portal_links).where(portal_links.c.digest == tokens.digest(token))
        ).first()
    if link is None:
        raise refusal("invalid_link")
    if link.expires_at <= clock.now():
        raise refusal("expired_link")
    name = f"portal:{link.actor or link.customer_id}"
    return Actor(
        name,
        "customer_viewer" if link.read_only else "customer",
        link.customer_id,
        tuple(link.feature_flags or ()),
    )
