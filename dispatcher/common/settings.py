"""Every setting, its default and its check. docs/settings.md explains them."""

import ipaddress
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from email.utils import parseaddr
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec

from dispatcher.common import redis_urls
from dispatcher.common.errors import Misconfigured
from dispatcher.common.url_checks import url

T = TypeVar("T")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

MIN_KEY_LENGTH = 32
# Some providers show one secret as `v1,whsec_…`.
_LISTED_SECRET = re.compile(r"(?:v1,(?=whsec_))?[^,\s][^,]*")
# A short piece may be a fragment, such as that `v1`, and as a key anyone could guess it.
BASE64_SECRET = r"(v1,)?[\w+/=-]{16,}"
HEX_SECRET = r"[0-9a-fA-F]{32,}"
_AS_JSON = 'Use a JSON list: ["first", "second"] is two secrets, and ["first,second"] is one'
_YEAR = 365 * 86400
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Of web and of workers, which each get half of the cores. At most two, since a container sees all the cores
# of its host, and more would mostly wait for SQLite's one writer.
DEFAULT_PROCESSES = 2 if _CORES >= 4 else 1
_GO_TOGETHER = (("oidc_issuer", "oidc_client_id"), ("oidc_issuer", "oidc_roles"), ("smtp_url", "mail_from"))
# What a Content-Security-Policy can name.
_ORIGIN = re.compile(r"https?://(\*\.)?[a-z0-9.-]+(:[0-9]+)?")


def number(low: float, high: float, kind: type[float] | type[int] = float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            noun = "whole number" if kind is int else "number"
            raise ValueError(f"must be a {noun} from {low} to {high}, not {text!r}")
        return value

    return parse


def flag(text: str) -> bool:
    if text.lower() in ("1", "true", "yes", "on"):
        return True
    if text.lower() in ("0", "false", "no", "off"):
        return False
    raise ValueError(f"must be true or false, not {text!r}")


def choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"must be {' or '.join(choices)}, not {text!r}")
        return text.lower()

    return parse


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def secret_list(text: str, form: str | None) -> tuple[str, ...]:
    """One secret, or a JSON list. A comma could be part of a secret, so it separates only those whose
    `form`, a regular expression, rules that out. Free text has no form.
    """
    text = text.strip()
    if re.match(r"""\[\s*["'\]]""", text):
        try:
            return msgspec.json.decode(text, type=tuple[str, ...])
        except msgspec.DecodeError:
            raise ValueError(f"starts like a JSON list of strings, but is not one. {_AS_JSON}") from None
    pieces = tuple(piece.strip() for piece in _LISTED_SECRET.findall(text))
    if "," in text and not (form and all(re.fullmatch(form, piece) for piece in pieces)):
        raise ValueError(f"has a comma, which could be part of a secret or separate two. {_AS_JSON}")
    return pieces


def _redis_url(text: str) -> str:
    if redis_urls.watched(text):
        return text
    return url("redis", "rediss", "unix", *redis_urls.SENTINEL_SCHEMES)(text)


def _public_url(text: str) -> str:
    return url("https", "http")(text).rstrip("/")


def _networks(text: str) -> tuple[Network, ...]:
    return tuple(ipaddress.ip_network(item, strict=False) for item in comma_separated(text))


def _kinds(text: str) -> tuple[str, ...]:
    if not (kinds := tuple(dict.fromkeys(comma_separated(text.lower())))):
        raise ValueError("must list at least one kind, such as http")
    return kinds


def _secret_keys(text: str) -> tuple[str, ...]:
    keys = secret_list(text, HEX_SECRET)
    if not keys or any(len(key) < MIN_KEY_LENGTH for key in keys):
        raise ValueError(f"each key needs {MIN_KEY_LENGTH} or more characters; try `openssl rand -hex 32`")
    return keys


def _api_key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("must be ASCII without spaces, to fit an Authorization header")
    return text


def _color(text: str) -> str:
    if not (match := re.fullmatch(r"#?([0-9a-f]{3}|[0-9a-f]{6})", text.lower())):
        raise ValueError(f"must be a hex colour such as #4f46e5, not {text!r}")
    return "#" + "".join(digit * (6 // len(match[1])) for digit in match[1])


def _origins(text: str) -> tuple[str, ...]:
    origins = tuple(item.lower().removesuffix("/") for item in comma_separated(text))
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise ValueError(f"must list origins without a path, such as https://example.com, not {origin!r}")
    return origins


def _logo_url(text: str) -> str:
    parts = urlsplit(url("https", "http")(text))
    if not _ORIGIN.fullmatch(f"{parts.scheme}://{parts.netloc.lower()}"):
        raise ValueError("must have a plain host name, such as https://example.com/logo.svg")
    return text


def _issuer(text: str) -> str:
    parts = urlsplit(url("https", "http")(text))
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("must start with https://, unless it is on this machine")
    return text.removesuffix("/.well-known/openid-configuration").rstrip("/")


def _roles(text: str) -> tuple[tuple[str, str], ...]:
    pairs = []
    for item in comma_separated(text):
        group, _, role = (part.strip() for part in item.rpartition("="))
        if not group or role.lower() not in ("viewer", "support", "admin"):
            raise ValueError(f"must list GROUP=viewer, GROUP=support or GROUP=admin, not {item!r}")
        pairs.append((group, role.lower()))
    return tuple(pairs)


def _smtp_url(text: str) -> str:
    parts = urlsplit(url("smtp", "smtp+starttls", "smtps")(text))
    if not parts.hostname or parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError("must end with a host or port. In a password, write #, / and ? as %23, %2F and %3F")
    if not unquote(parts.netloc).isascii():
        raise ValueError("must have its user, password and host in ASCII")
    return text


def _mailbox(text: str) -> str:
    if not (text.isprintable() and re.fullmatch(r"[!-~]+@[A-Za-z0-9.-]+", parseaddr(text)[1])):
        raise ValueError(f"must look like hooks@example.com or Shop <hooks@example.com>, not {text!r}")
    return text


def setting(name: str, default: Any, parse: Callable[[str], Any] = str, *, secret: bool = False) -> Any:
    """Declares a dataclass field that `load` fills from the environment variable `name`."""
    return field(default=default, repr=not secret, metadata={"name": name, "parse": parse})


def parsed(parse: Callable[[str], T], value: object, name: str) -> T:
    """`name` is the variable, option or argument that an error blames."""
    try:
        return parse(str(value))
    except ValueError as error:
        raise Misconfigured(str(error), field=name) from None


def load(declared: type[Any], environ: Mapping[str, str]) -> dict[str, Any]:
    """The parsed values of the `setting` fields that `environ` sets. An empty variable is unset."""
    values = {}
    for each in fields(declared):
        name = each.metadata["name"]
        if text := environ.get(name, "").strip():
            values[each.name] = parsed(each.metadata["parse"], text, name)
    return values


@dataclass(frozen=True)
class Settings:
    database_url: str | None = setting("DATABASE_URL", None, secret=True)
    database_connections: int = setting("DISPATCHER_DATABASE_CONNECTIONS", 8, number(2, 1000, int))
    redis_url: str | None = setting("REDIS_URL", None, _redis_url, secret=True)
    redis_tls_verify: bool = setting("DISPATCHER_REDIS_TLS_VERIFY", True, flag)
    data_dir: Path = setting("DISPATCHER_DATA_DIR", Path("dispatcher-data"), lambda p: Path(p).expanduser())
    secret_keys: tuple[str, ...] = setting("DISPATCHER_SECRET_KEY", (), _secret_keys, secret=True)
    api_key: str | None = setting("DISPATCHER_API_KEY", None, _api_key, secret=True)
    encrypt_payloads: bool = setting("DISPATCHER_ENCRYPT_PAYLOADS", False, flag)
    log_level: str = setting("DISPATCHER_LOG_LEVEL", "info", str.lower)

    host: str = setting("DISPATCHER_HOST", "127.0.0.1")
    port: int = setting("PORT", 8000, number(1, 65535, int))
    configured_public_url: str | None = setting("DISPATCHER_PUBLIC_URL", None, _public_url)
    trusted_proxies: int = setting("DISPATCHER_TRUSTED_PROXIES", 0, number(0, 20, int))
    web_processes: int = setting("WEB_CONCURRENCY", DEFAULT_PROCESSES, number(1, 256, int))
    customer_rate_limit: float = setting("DISPATCHER_CUSTOMER_RATE_LIMIT", 20.0, number(0.01, 1_000_000))

    staff_passwords: bool = setting("DISPATCHER_STAFF_PASSWORDS", True, flag)
    oidc_issuer: str | None = setting("DISPATCHER_OIDC_ISSUER", None, _issuer)
    oidc_client_id: str | None = setting("DISPATCHER_OIDC_CLIENT_ID", None)
    oidc_client_secret: str | None = setting("DISPATCHER_OIDC_CLIENT_SECRET", None, secret=True)
    oidc_roles: tuple[tuple[str, str], ...] = setting("DISPATCHER_OIDC_ROLES", (), _roles)
    oidc_groups_claim: str = setting("DISPATCHER_OIDC_GROUPS_CLAIM", "groups")
    oidc_scopes: str | None = setting("DISPATCHER_OIDC_SCOPES", None)

    smtp_url: str | None = setting("DISPATCHER_SMTP_URL", None, _smtp_url, secret=True)
    mail_from: str | None = setting("DISPATCHER_MAIL_FROM", None, _mailbox)
    mail_link: str | None = setting("DISPATCHER_MAIL_LINK", None, url("https", "http"))
    mail_interval: float = setting("DISPATCHER_MAIL_INTERVAL", 1800.0, number(1, 86400))

    product_name: str | None = setting("DISPATCHER_PRODUCT_NAME", None)
    product_logo_url: str | None = setting("DISPATCHER_PRODUCT_LOGO_URL", None, _logo_url)
    product_color: str = setting("DISPATCHER_PRODUCT_COLOR", "#4f46e5", _color)
    frame_origins: tuple[str, ...] = setting("DISPATCHER_FRAME_ORIGINS", (), _origins)

    public_catalog: bool = setting("DISPATCHER_PUBLIC_CATALOG", False, flag)
    strict_event_types: bool = setting("DISPATCHER_STRICT_EVENT_TYPES", False, flag)

    allowed_networks: tuple[Network, ...] = setting("DISPATCHER_ALLOWED_NETWORKS", (), _networks)
    allow_http: bool = setting("DISPATCHER_ALLOW_HTTP", False, flag)
    egress_proxy: str | None = setting("DISPATCHER_EGRESS_PROXY", None, url("http"), secret=True)
    ca_bundle: str | None = setting("DISPATCHER_CA_BUNDLE", None)
    request_timeout: float = setting("DISPATCHER_REQUEST_TIMEOUT", 15.0, number(0.001, 3600))
    worker_slots: int = setting("DISPATCHER_WORKER_SLOTS", 2000, number(100, 100_000, int))
    worker_port: int | None = setting("DISPATCHER_WORKER_PORT", None, number(1, 65535, int))
    lease: float = setting("DISPATCHER_LEASE", 20.0, number(1, 3600))

    default_body_format: str = setting(
        "DISPATCHER_DEFAULT_BODY_FORMAT", "envelope", choice("envelope", "raw")
    )
    default_header_prefix: str = setting(
        "DISPATCHER_DEFAULT_HEADER_PREFIX", "webhook", choice("webhook", "svix")
    )
    default_retry_client_errors: bool = setting("DISPATCHER_DEFAULT_RETRY_CLIENT_ERRORS", False, flag)

    destinations: tuple[str, ...] = setting("DISPATCHER_DESTINATIONS", ("http", "poll"), _kinds)
    transformations: bool = setting("DISPATCHER_TRANSFORMATIONS", False, flag)
    retry_base: float = setting("DISPATCHER_RETRY_BASE", 5.0, number(0.001, _YEAR))
    retry_factor: float = setting("DISPATCHER_RETRY_FACTOR", 4.0, number(1, 1000))
    retry_cap: float = setting("DISPATCHER_RETRY_CAP", 43200.0, number(0.001, _YEAR))
    retry_attempts: int = setting("DISPATCHER_RETRY_ATTEMPTS", 13, number(1, 10_000, int))
    disable_after: float = setting("DISPATCHER_DISABLE_AFTER", 432000.0, number(0.001, 100 * _YEAR))
    retention_days: float = setting("DISPATCHER_RETENTION_DAYS", 90.0, number(0.000001, 36500))
    payload_retention_days: float | None = setting(
        "DISPATCHER_PAYLOAD_RETENTION_DAYS", None, number(0.000001, 36500)
    )

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ) -> "Settings":
        values = load(cls, environ)
        names = {each.name: each.metadata["name"] for each in fields(cls)}
        for given, needed in _GO_TOGETHER:
            if values.get(given) and not values.get(needed):
                raise Misconfigured(f"is required, since {names[given]} is set.", field=names[needed])
        if not (values.get("staff_passwords", True) or values.get("oidc_issuer")):
            raise Misconfigured(
                "can be false only with DISPATCHER_OIDC_ISSUER.", field=names["staff_passwords"]
            )
        return cls(**values)

    @property
    def endpoint_defaults(self) -> dict[str, Any]:
        names = ("body_format", "header_prefix", "retry_client_errors")
        return {name: getattr(self, f"default_{name}") for name in names}

    @property
    def local_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def public_url(self) -> str:
        return self.configured_public_url or self.local_url
