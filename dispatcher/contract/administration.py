"""Inputs about the people and programs around the dispatcher: staff, keys, and a customer's own settings."""

from typing import Annotated

from msgspec import Meta

from dispatcher.contract.fields import END, CustomerId, Days, EmailAddresses, KeyScope, Line, StaffRole, Time
from dispatcher.contract.inputs import Input


class NewAccount(Input, kw_only=True):
    email: Annotated[
        str,
        Meta(
            max_length=240,
            pattern=rf"^[^\x00-\x20\x7f@]+@[^\x00-\x20\x7f@]+{END}",
            description="Use an address such as ada@example.com.",
        ),
    ]
    role: StaffRole = "support"


class NewKey(Input, kw_only=True):
    """`name` stands for it in the audit log. `customer` goes with the scope of that name."""

    name: Line
    scope: KeyScope = "admin"
    customer: CustomerId | None = None
    expires_at: Time | None = None


class AlertEmails(Input, kw_only=True):
    """Who is told when one of the customer's endpoints fails, is disabled or recovers."""

    alert_emails: EmailAddresses


class Retention(Input, kw_only=True):
    retention_days: Days | None = None
    payload_retention_days: Days | None = None
