"""Environments: their names and settings, and how one keeps its ids apart from another's.

A product chooses the ids of customers and events, and may use the same one in each environment. So outside
`live` such an id is stored after its environment's name, as `test~acme`. Every key, index and queue that is
built on a stored id then belongs to one environment. Rows hold stored ids, and inputs and views public ones.
"""

from dispatcher.contract import documents
from dispatcher.contract.fields import Days, EnvironmentName
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, Input

LIVE = "live"
# What a key has in place of a name if it works in all of them.
ALL = "*"
HEADER = "Dispatcher-Environment"
# No public id can hold it.
SEPARATOR = "~"


class _Named(Input, kw_only=True):
    environment: EnvironmentName


class EnvironmentChange(Input, kw_only=True):
    """`retention_days` can only shorten the installation's. It replaces all of the settings.

    Without `alerts`, an environment sends no e-mail and has no part in the alert rules. They are on by
    default only in `live`.
    """

    retention_days: Days | None = None
    alerts: bool | None = None


def checked_name(name: str) -> str:
    return documents.convert({"environment": name}, _Named).environment


def stored_id(environment: str, public: str) -> str:
    return public if environment == LIVE else f"{environment}{SEPARATOR}{public}"


def public_id(stored: str) -> str:
    return stored.rpartition(SEPARATOR)[2]


def environment_of(stored: str) -> str:
    return stored.rpartition(SEPARATOR)[0] or LIVE


def unless_live(environment: str) -> str | None:
    """What an envelope or a row says of its environment. Those of `live` say nothing."""
    return None if environment == LIVE else environment


def is_system(stored_customer_id: str) -> bool:
    return public_id(stored_customer_id) == SYSTEM_CUSTOMER
