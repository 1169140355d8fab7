"""Reads the Redis URLs that list several hosts.

redis+sentinel://user:password@one:26379,two:26379/name/database
redis+cluster://user:password@one:6379,two:6379
"""

from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

SENTINEL_SCHEMES = ("redis+sentinel", "rediss+sentinel")
CLUSTER_SCHEMES = ("redis+cluster", "rediss+cluster")
_REDIS_PORT, _SENTINEL_PORT = 6379, 26379
_SHAPE = "must list the Sentinels and then the primary's name: redis+sentinel://one:26379,two:26379/mymaster"
_CLUSTER_SHAPE = "must list some of the cluster's nodes, and no database: redis+cluster://one:6379,two:6379"

Address = tuple[str, int]


class _Parts(NamedTuple):
    scheme: str
    # With their `@`, if there are any.
    credentials: str
    hosts: str
    path: str
    query: str

    def plain_url(self, host: str, path: str, query: str) -> str:
        return f"{self.scheme.partition('+')[0]}://{self.credentials}{host}/{path}?{query}"


@dataclass(frozen=True)
class Watched:
    """`username` and `password` are the Sentinels'. `primary_url` lacks only its real address."""

    sentinels: list[Address]
    name: str
    username: str | None
    password: str | None = field(repr=False)
    primary_url: str = field(repr=False)


@dataclass(frozen=True)
class Seeds:
    """Nodes that can name the others. Unless `is_cluster`, it is one server, which may be in a cluster."""

    addresses: list[Address]
    is_cluster: bool
    _parts: _Parts = field(repr=False)

    def url_of(self, node: Address) -> str:
        """With the same credentials and options."""
        return self._parts.plain_url(host_and_port(node), "", self._parts.query)


def watched(url: str) -> Watched | None:
    """None for any other kind of URL. Raises ValueError, whose message quotes nothing."""
    if (parts := _split(url)).scheme not in SENTINEL_SCHEMES:
        return None
    name, _, database = parts.path.partition("/")
    sentinels = _addresses(parts.hosts, _SENTINEL_PORT)
    if not (name and sentinels and (database or "0").isdecimal()):
        raise ValueError(_SHAPE)
    options = dict(parse_qsl(parts.query))
    username, password = options.pop("sentinel_username", None), options.pop("sentinel_password", None)
    primary_url = parts.plain_url("primary", database, urlencode(options))
    return Watched(sentinels, unquote(name), username, password, primary_url)


def seeds(url: str) -> Seeds | None:
    """None for a URL that cannot lead to a cluster. Raises ValueError, whose message quotes nothing."""
    parts = _split(url)
    addresses = _addresses(parts.hosts, _REDIS_PORT)
    if parts.scheme not in CLUSTER_SCHEMES:
        return Seeds(addresses, False, parts) if addresses and parts.scheme in ("redis", "rediss") else None
    if not addresses or parts.path not in ("", "0"):
        raise ValueError(_CLUSTER_SHAPE)
    return Seeds(addresses, True, parts)


def host_and_port(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _split(url: str) -> _Parts:
    scheme, _, rest = url.partition("://")
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    return _Parts(scheme.lower(), credentials + at, hosts, path.removesuffix("/"), query)


def _addresses(hosts: str, default_port: int) -> list[Address]:
    """Empty if one of them is malformed."""
    try:
        servers = [urlsplit(f"//{each}") for each in hosts.split(",")]
        addresses = [(each.hostname or "", each.port or default_port) for each in servers]
    except ValueError:
        return []
    return addresses if all(host for host, _ in addresses) else []
