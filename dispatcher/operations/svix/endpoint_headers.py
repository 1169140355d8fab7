"""An endpoint's headers as Svix's API has them: changed one by one, and read back unless sensitive."""

from collections.abc import Mapping

from dispatcher.contract import documents
from dispatcher.contract.inputs import MASK, EndpointChange
from dispatcher.db.rows import EXISTING_ENDPOINT, EndpointRow
from dispatcher.destinations import credentials
from dispatcher.engine.access import Actor, find
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints import endpoints
from dispatcher.views import Endpoint

_SENSITIVE = {"authorization", "www-authenticate", "x-api-key", "x-auth-token"}


def readable(headers: Mapping[str, object]) -> list[str]:
    return [name for name in headers if name.lower() not in _SENSITIVE]


def read(services: Services, actor: Actor, endpoint_id: str) -> dict[str, str | None]:
    """None for a hidden value. One that our own API or pages stored was promised never to be shown again."""
    with services.database.read() as connection:
        row = find(connection, actor, EndpointRow, endpoint_id, EXISTING_ENDPOINT)
    stored = credentials.decrypt(services.encryptor, row.credentials)
    shown = stored.readable_headers if actor.can("secrets") else ()
    return {name: value if name in shown else None for name, value in stored.headers.items()}


def change(
    services: Services, actor: Actor, endpoint_id: str, given: Mapping[str, str | None], *, keep_others: bool
) -> None:
    """None removes one."""
    named = {name.lower() for name in given}

    def revised(current: Endpoint) -> EndpointChange:
        headers = {name: MASK for name in current.headers if keep_others and name.lower() not in named}
        headers |= {name: value for name, value in given.items() if value is not None}
        return documents.convert({"headers": headers}, EndpointChange)

    endpoints.revise(services, actor, endpoint_id, revised, readable(given))
