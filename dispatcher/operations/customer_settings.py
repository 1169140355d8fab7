"""Who is told about a customer's endpoints, and how long their events are kept."""

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import asdict

from dispatcher.base.errors import Conflict, NotFound
from dispatcher.base.settings import Settings
from dispatcher.base.vault import Vault
from dispatcher.contract.administration import AlertEmails, Retention
from dispatcher.core import customers
from dispatcher.core.access import Actor, find
from dispatcher.services import Services
from dispatcher.store.rows import CustomerRow
from dispatcher.views import Customer

_UNSUBSCRIBING = "unsubscribing"
_LINK_LASTS = 10 * 365 * 86400


class Subscription(NamedTuple):
    customer: str
    address: str


def set_alert_emails(
    services: Services, actor: Actor, customer_id: str, wanted: AlertEmails, seen: datetime | None = None
) -> Customer:
    actor.require_customer(customer_id)
    actor.require("manage")
    return _change(services, actor, customer_id, asdict(wanted), seen)


def set_retention(
    services: Services, actor: Actor, customer_id: str, wanted: Retention, seen: datetime | None = None
) -> Customer:
    actor.require("administer")
    customers.require_shorter_retention(services.settings, wanted)
    return _change(services, actor, customer_id, asdict(wanted), seen)


def unsubscribe_url(settings: Settings, vault: Vault, subscription: Subscription) -> str:
    """It does that and nothing else."""
    token = vault.seal(" ".join(subscription).encode(), _UNSUBSCRIBING)
    # A mail program may take a last `=` for the end of a sentence.
    return f"{settings.public_url}/portal/unsubscribe?token={token.rstrip('=')}"


def subscription_of(services: Services, token: str) -> Subscription:
    plain = services.vault.unseal_recent(token, _UNSUBSCRIBING, _LINK_LASTS)
    if plain is None:
        raise NotFound(
            "This link was cut short, or is too old. Use the one in a newer letter,"
            " or remove the address under Settings in the webhooks portal.",
            code="invalid_link",
        )
    return Subscription(*plain.decode().split())


def unsubscribe(services: Services, token: str) -> Subscription:
    """Repeating it is harmless, also after the customer was erased."""
    customer_id, address = subscription = subscription_of(services, token)
    reader = Actor(f"portal:{address}", "customer", customer_id)
    with suppress(NotFound), services.database.write() as connection:
        before = find(connection, reader, CustomerRow, customer_id, lock=True).alert_emails or []
        rest = [each for each in before if each != address]
        customers.save(connection, reader, customer_id, {"alert_emails": rest or None})
    return subscription


def _change(
    services: Services, actor: Actor, customer_id: str, values: dict[str, Any], seen: datetime | None
) -> Customer:
    """`seen` is when a form showed them. One that would change nothing is never out of date."""
    with services.database.write() as connection:
        before = find(connection, actor, CustomerRow, customer_id, lock=True)
        after, _ = customers.save(connection, actor, customer_id, values)
        if seen and before.updated_at and seen < before.updated_at != after.updated_at:
            raise Conflict(
                "These settings have changed since you opened the page, so nothing was saved.", code="changed"
            )
        return after
