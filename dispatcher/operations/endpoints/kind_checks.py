"""What depends on an endpoint's kind: its URL, its `credentials`, and which other settings it may have."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from dispatcher.common.errors import Invalid
from dispatcher.common.settings import Settings
from dispatcher.contract import urls
from dispatcher.contract.inputs import MASK
from dispatcher.contract.masking import unmask_url
from dispatcher.db.rows import POLL
from dispatcher.destinations import egress, kinds
from dispatcher.destinations.credentials import Credentials
from dispatcher.destinations.interface import Kind

Typed = Mapping[str, str | None] | UnsetType | None


def checked_url(
    settings: Settings, kind: str, typed: str | None, stored: str | None = None
) -> tuple[str, str | None]:
    """The whole URL without its password, and its `user:password`. A poll endpoint's is empty."""
    text = (typed or "").strip()
    if kind == POLL:
        if text:
            raise Invalid("must be left out, since a `poll` endpoint is not sent to.", field="url")
        return "", None
    if typed is None:
        raise Invalid(f"is required, such as {kinds.KINDS[kind].example_url}.", field="url")
    urls.check_password(text)
    url, userinfo = urls.mask(unmask_url(text, stored))
    if kind != kinds.DEFAULT:
        if re.search(r":\d+,.*:", userinfo or ""):
            raise Invalid(
                "has a password among its servers. Give the password in its own field.", field="url"
            )
        url = re.sub(r"//[^/?#]*@", "//", url, count=1) if userinfo else url
    for origin in kinds.KINDS[kind].origins(url):
        egress.check_at_registration(origin, settings)
    return url, userinfo


def has_moved(kind: str, old_url: str, url: str) -> bool:
    """To a server that it did not name before."""
    origins = kinds.KINDS[kind].origins
    return not set(origins(url)) <= set(origins(old_url))


def with_userinfo(secrets: Credentials, given: str | None, *, may_keep: bool) -> Credentials:
    """For a webhook. A masked password keeps the stored one, but never follows the URL to another server."""
    if given is not None and given.rpartition(":")[2] == MASK:
        if secrets.userinfo is None or not may_keep:
            raise Invalid(f"has {MASK} in place of its password. Type the password again.", field="url")
        given = (
            secrets.userinfo
            if given == MASK
            else f"{given.partition(':')[0]}:{secrets.userinfo.partition(':')[2]}"
        )
    return replace(secrets, userinfo=given)


def with_login(
    kind: Kind, secrets: Credentials, typed: Typed, userinfo: str | None, *, may_keep: bool
) -> Credentials:
    """`may_keep` is false for another server, where a stored secret must not go."""
    given = dict((shown(secrets) if typed is UNSET else typed) or {})
    in_url = map(unquote, userinfo.split(":", 1) if userinfo else ())
    for field, part in zip(kind.fields, in_url, strict=False):
        if (given.get(field.name) or "").strip() not in ("", MASK, part, secrets.login.get(field.name)):
            raise Invalid(
                "differs from the one in the URL. Give it in one place.", field=f"credentials.{field.name}"
            )
        given[field.name] = part
    values = {name: text for name, value in given.items() if (text := (value or "").strip())}
    names = [each.name for each in kind.fields]
    if unknown := values.keys() - names:
        remedy = f"Use {', '.join(names)}." if names else "It takes no credentials."
        raise Invalid(f"is not known to this kind of endpoint. {remedy}", field=f"credentials.{min(unknown)}")
    login, login_secrets = {}, {}
    for index, field in enumerate(kind.fields):
        value, place = values.get(field.name), f"credentials.{field.name}"
        if value is None:
            if field.is_required or (index < 2 and values.keys() & names[:2]):
                raise Invalid("is required.", field=place)
        elif not re.fullmatch(field.pattern, value):
            raise Invalid("holds a character that it cannot have. Copy it again.", field=place)
        elif field.is_secret:
            if value == MASK and not (may_keep and field.name in secrets.login_secrets):
                raise Invalid(f"has no stored value for {MASK} to keep at this server. Type it.", field=place)
            login_secrets[field.name] = secrets.login_secrets[field.name] if value == MASK else value
        elif field.choices and value.upper() not in field.choices:
            raise Invalid(f"must be one of {', '.join(field.choices)}.", field=place)
        else:
            login[field.name] = value.upper() if field.choices else value
    return replace(secrets, login=login, login_secrets=login_secrets)


def shown(secrets: Credentials) -> dict[str, str] | None:
    return secrets.login | dict.fromkeys(secrets.login_secrets, MASK) or None


def check_fit(secrets: Credentials, settings: Mapping[str, Any]) -> None:
    """`settings` are all of the endpoint's columns, as they are about to be."""
    kind, has_batch = settings["kind"], bool(settings["batch"])
    of_webhooks = {
        "headers": secrets.headers,
        "legacy_signature": secrets.legacy,
        "oauth2": secrets.oauth2,
        "transformation": secrets.transformation,
        "batch": has_batch,
        "tls": secrets.tls and kind == POLL,
    }
    if kind != kinds.DEFAULT and (name := next((name for name, value in of_webhooks.items() if value), None)):
        raise Invalid(f"is not for endpoints of the kind `{kind}`.", field=name)
    scheme = settings["url"].partition(":")[0].lower()
    if secrets.tls and not urls.has_tls(scheme) and not secrets.oauth2:
        raise Invalid(
            f"needs a URL that starts with {scheme}s://. Change the URL, or remove the certificate.",
            field="tls",
        )
    if has_batch and settings["body_format"] == "raw":
        raise Invalid("needs the envelope body, which carries each event's id.", field="batch")
    if has_batch and secrets.transformation:
        raise Invalid("cannot be combined with a transformation, which takes one event.", field="batch")
