"""One endpoint as Svix shows it, and which of the settings that it needs Svix hides.

Svix's API does not show a secret that is being rotated out, so only the newest secret is copied.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from dispatcher.common.errors import Invalid
from dispatcher.contract import inputs, urls
from dispatcher.contract.inputs import SYSTEM_CUSTOMER, NewEndpoint, Tls
from dispatcher.destinations import certificates
from dispatcher.operations.svix.importing.account import Account, Source, read
from dispatcher.operations.svix.shapes.extras import AuthorityIn, OauthIn, TransformationPatch
from dispatcher.operations.svix.shapes.inputs import EndpointIn
from dispatcher.views import Endpoint

HEADER = "headers."
PLAIN = ("description", "uid", "event_types", "channels", "metadata", "rate_limit")
# The routes that only an application's endpoints have, and the setting that each shows.
_ROUTES = {
    "/transformation": "transformation",
    "/ca": "tls",
    "/oauth-config": "oauth2",
    "/mtls-config": "",
    "/connector": "",
    "/auto-config": "",
}


class SvixEndpoint:
    def __init__(self, account: Account, path: str, source: Source, customer_id: str) -> None:
        headers, secret = account.get(f"{path}/headers"), account.get(f"{path}/secret")["key"]
        body = read(source | {"secret": secret, "headers": headers["headers"]}, EndpointIn)
        self.new = body.new(customer_id)
        self.new.version = None  # It keeps the bodies that it had, whatever versions the catalog has here.
        self._hidden_headers: list[str] = sorted(headers["sensitive"])
        is_operational = customer_id == SYSTEM_CUSTOMER
        found = {route: {} if is_operational else account.optional(path, route) for route in _ROUTES}
        self._unread = {_ROUTES[route] for route, document in found.items() if document is None}
        self._shown = {route: document or {} for route, document in found.items()}
        self._oauth_problem: Invalid | None = None
        self._add_extras()

    def settings(self) -> dict[str, Any]:
        """Without those that could not be read, which is not the same as their being unset."""
        url, userinfo = urls.mask((self.new.url or "").strip())
        settings = comparable(self.new, url, userinfo, self.new.secret, self.new.headers or {})
        return {name: value for name, value in settings.items() if name not in self._unread}

    def hides(self, setting: str) -> bool:
        return setting in {HEADER + name.lower() for name in self._hidden_headers}

    def lacks(self, current: Endpoint | None) -> Iterator[str]:
        """What has not been entered here yet."""
        if current is None and "transformation" in self._unread:
            yield "Svix did not show whether it has a transformation. Enter any here."
        entered = {name.lower() for name in current.headers} if current else set()
        for name in (each for each in self._hidden_headers if each.lower() not in entered):
            yield f"Svix hides the value of its header {name}. Enter it here."
        if self._shown["/mtls-config"].get("enabled") and not (current and current.tls and current.tls.key):
            yield "Svix hides its client certificate. Enter it here."
        client, oauth = current and current.oauth2, self._shown["/oauth-config"]
        is_refreshed = (oauth.get("config") or {}).get("grantType") == "refreshToken"
        if oauth.get("enabled") and not (client and has_secrets(client)):
            if self._oauth_problem:
                yield f"Its OAuth settings were not copied: {self._oauth_problem}"
            else:
                yield "Svix hides its OAuth secrets. Enter them here."
        elif oauth.get("enabled") and is_refreshed and client and not client.refresh_token:
            yield "Svix hides its OAuth refresh token. Enter it here."
        if self._shown["/connector"].get("kind") == "Hubspot" and not client:
            yield "Svix keeps its HubSpot connection. Enter OAuth settings of your own here."

    def not_copied(self) -> Iterator[str]:
        if variables := self._shown["/transformation"].get("variables"):
            yield f"Its transformation's variables were not copied: {', '.join(sorted(variables))}."
        if self._shown["/auto-config"]:
            yield "Its auto-config token does not work here, so its receiver can no longer update it."

    def _add_extras(self) -> None:
        if (code := self._shown["/transformation"]).get("code"):
            self.new.transformation = read(code | {"variables": None}, TransformationPatch).applied_to(None)
        if ca := certificates.tidy(read(self._shown["/ca"], AuthorityIn).cert):
            self.new.tls = Tls(ca=certificates.only_certificates(ca, "tls.ca"))
        if (oauth := self._shown["/oauth-config"]).get("enabled"):
            try:
                values = read(oauth.get("config") or {}, OauthIn).values()
                secret = "private_key" if values["auth_method"] == "private_key_jwt" else "client_secret"
                values[secret] = ""
                self.new.oauth2 = inputs.OAuth2(**values)
            except Invalid as problem:
                self._oauth_problem = problem
                self._unread.add("oauth2")


def comparable(
    endpoint: NewEndpoint | Endpoint,
    url: str,
    userinfo: str | None,
    secret: str | None,
    headers: Mapping[str, str],
) -> dict[str, Any]:
    """The settings that Svix has too, in a form that storing them does not change."""
    client = endpoint.oauth2
    return {
        **{name: getattr(endpoint, name) or None for name in PLAIN},
        **{HEADER + name.lower(): value.strip() for name, value in headers.items()},
        "url": [url, userinfo],
        "secret": secret,
        "status": None if endpoint.status == "active" else endpoint.status,
        "tls": endpoint.tls and endpoint.tls.ca,
        "transformation": endpoint.transformation,
        "oauth2": client
        and [*identity(client), " ".join(client.scopes or ()).split(), client.params or None],
    }


def identity(client: inputs.OAuth2) -> list[str | None]:
    """What an OAuth client's secrets belong to."""
    return [client.token_url.strip(), client.client_id, client.auth_method]


def has_secrets(client: inputs.OAuth2) -> bool:
    return bool(client.client_secret or client.private_key)
