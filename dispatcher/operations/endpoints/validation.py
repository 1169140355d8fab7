"""Turns an endpoint's settings as they were given into what is stored, or refuses them."""

import hashlib
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from dispatcher.common.errors import Invalid
from dispatcher.common.settings import Settings
from dispatcher.contract import signing
from dispatcher.contract.inputs import MASK, EndpointChange, NewEndpoint, Rotation
from dispatcher.contract.masking import mask_url
from dispatcher.db.rows import EndpointRow
from dispatcher.destinations import credentials, kinds
from dispatcher.destinations.credentials import Credentials
from dispatcher.engine.access import Actor
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints import auth_and_code, filter_checks, kind_checks, stored_urls

_PLAIN_FIELDS = (
    "description",
    "event_types",
    "filter",
    "rate_limit",
    "max_concurrency",
    "ordered",
    "retry_client_errors",
    "body_format",
    "status",
    "uid",
    "metadata",
    "channels",
    "header_prefix",
    "batch",
)
# Digests are stored, so a field that was added later counts only when it is used.
_DIGESTED_IF_SET = {
    "uid": None,
    "metadata": None,
    "channels": None,
    "header_prefix": "webhook",
    "kind": kinds.DEFAULT,
    "credentials": None,
    "batch": None,
} | dict.fromkeys(auth_and_code.NAMES)


def of_new(
    services: Services, new: NewEndpoint, readable: Collection[str] = ()
) -> tuple[dict[str, Any], Credentials]:
    kinds.check_choice(new.kind, services.settings)
    url, userinfo = kind_checks.checked_url(services.settings, new.kind, new.url)
    secrets = Credentials(secret=credentials.secret_for(new.signature, new.secret))
    secrets = stored_urls.with_url(secrets, url)
    if new.kind == kinds.DEFAULT:
        secrets = kind_checks.with_userinfo(secrets, userinfo, may_keep=False)
    secrets = kind_checks.with_login(
        kinds.KINDS[new.kind], secrets, new.credentials, userinfo, may_keep=False
    )
    secrets = secrets.with_headers(new.headers or {}, readable).with_legacy(new.legacy_signature)
    secrets = replace(secrets, **auth_and_code.checked(services, new.customer_id, new, secrets))
    values = services.settings.endpoint_defaults | plain_values(new) | {"url": url, "kind": new.kind}
    values |= auth_and_code.columns(secrets, values, None)
    return values, secrets


def digest(new: NewEndpoint) -> str:
    """The same for a repeat of the request, even if the installation's defaults have changed since."""
    given = Settings().endpoint_defaults | msgspec.to_builtins(new) | {"customer": new.customer_id}
    counted = {name: value for name, value in given.items() if _DIGESTED_IF_SET.get(name, UNSET) != value}
    return hashlib.sha256(msgspec.json.encode(counted, order="sorted")).hexdigest()


def plain_values(given: NewEndpoint | EndpointChange) -> dict[str, Any]:
    values = {name: value for name in _PLAIN_FIELDS if (value := getattr(given, name)) is not UNSET}
    if values.get("filter"):
        values["filter"] = msgspec.to_builtins(filter_checks.checked(values["filter"]))
    if "description" in values:
        values["description"] = values["description"] or ""
    if values.get("batch"):
        values["batch"] = msgspec.to_builtins(values["batch"])
    return values | {name: values[name] or None for name in values.keys() & {"channels", "metadata"}}


def relocated(
    actor: Actor,
    row: EndpointRow,
    secrets: Credentials,
    change: EndpointChange,
    new_url: tuple[str, str | None] | None,
) -> Credentials:
    """With the password or the `credentials` of a change, which may have a URL and its userinfo too."""
    old_url = secrets.whole_url(row.url)
    url, userinfo = new_url or (old_url, None)
    if is_moved := bool(new_url) and kind_checks.has_moved(row.kind, old_url, url):
        _check_move(actor, secrets, change)
    if new_url:
        secrets = stored_urls.with_url(secrets, url)
    # Code is given the whole URL, and could copy it to where the log shows it.
    is_new_code = change.transformation and change.transformation.code != MASK
    if is_new_code and mask_url(url) != url and not actor.can("secrets"):
        raise Invalid("would be given the hidden parts of the URL. Ask an admin.", field="transformation")
    if new_url and row.kind == kinds.DEFAULT:
        secrets = kind_checks.with_userinfo(secrets, userinfo, may_keep=not is_moved)
    if new_url or change.credentials is not UNSET:
        secrets = kind_checks.with_login(
            kinds.KINDS[row.kind], secrets, change.credentials, userinfo, may_keep=not is_moved
        )
    return secrets


def changed_secrets(secrets: Credentials, change: EndpointChange, readable: Collection[str]) -> Credentials:
    if change.headers is not UNSET:
        secrets = secrets.with_headers(change.headers or {}, readable)
    if change.legacy_signature is not UNSET:
        secrets = secrets.with_legacy(change.legacy_signature)
    if change.signature is not UNSET and change.signature != secrets.scheme:
        secrets = secrets.rotated(signing.new_secret(change.signature), Rotation().overlap)
    return secrets


def _check_move(actor: Actor, secrets: Credentials, change: EndpointChange) -> None:
    """For a URL on another server, where whoever may not see these could read or use them."""
    if actor.can("secrets"):
        return
    if secrets.headers and (change.headers is UNSET or MASK in (change.headers or {}).values()):
        raise Invalid("must be typed again or removed when the URL moves to another server.", field="headers")
    for name, held in (("oauth2", secrets.oauth2), ("tls", secrets.tls and secrets.tls.key)):
        if held and getattr(change, name) is not None:
            raise Invalid(
                "must be removed before the URL moves to another server, unless an admin moves it.",
                field=name,
            )
