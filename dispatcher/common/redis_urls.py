"""Reads `redis+sentinel://user:password@one:26379,two:26379/name/database`."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

SENTINEL_SCHEMES = ("redis+sentinel", "rediss+sentinel")
_SENTINEL_PORT = 26379
_SHAPE = "must list the Sentinels and then the primary's name: redis+sentinel://one:26379,two:26379/mymaster"


@dataclass(frozen=True)
class Watched:
    """`username` and `password` are the Sentinels'. `primary_url` lacks only its real address."""

    sentinels: list[tuple[str, int]]
    name: str
    username: str | None
    password: str | None = field(repr=False)
    primary_url: str = field(repr=False)


def watched(url: str) -> Watched | None:
    """None for any other kind of URL. Raises ValueError, whose message quotes nothing."""
    scheme, _, rest = url.partition("://")
    if (scheme := scheme.lower()) not in SENTINEL_SCHEMES:
        return None
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    name, _, database = path.removesuffix("/").partition("/")
    try:
        servers = [urlsplit(f"//{each}") for each in hosts.split(",")]
        sentinels = [(each.hostname or "", each.port or _SENTINEL_PORT) for each in servers]
    except ValueError:
        raise ValueError(_SHAPE) from None
    if not (name and all(host for host, _ in sentinels) and (database or "0").isdecimal()):
        raise ValueError(_SHAPE)
    options = dict(parse_qsl(query))
    username, password = options.pop("sentinel_username", None), options.pop("sentinel_password", None)
    primary_url = f"{scheme.partition('+')[0]}://{credentials}{at}primary/{database}?{urlencode(options)}"
    return Watched(sentinels, unquote(name), username, password, primary_url)
