"""Reads a database's URL as hosts and other frameworks write it."""

import re
from urllib.parse import urlsplit

from sqlalchemy import URL, exc, make_url

_POSTGRES_DEFAULTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "15000"}
# libpq's `postgres://user@one:5432,two:5433/name`, which SQLAlchemy takes only in the query.
_SEVERAL_HOSTS = re.compile(r"(postgres[^:]*://(?:.*@)?)([^/?@]*,[^/?@]*)((?:[/?][^@]*)?)")


def parse(text: str) -> URL:
    """With our drivers for PostgreSQL and SQLite. Raises ValueError, whose message may quote a password."""
    hosts = {}
    if match := _SEVERAL_HOSTS.fullmatch(text):
        text, servers = match[1] + match[3], [urlsplit(f"//{each}") for each in match[2].split(",")]
        hosts["host"] = ",".join(each.hostname or "" for each in servers)
        hosts["port"] = ",".join(str(each.port or 5432) for each in servers)
    try:
        url = make_url(text)
    except exc.ArgumentError as error:
        raise ValueError(str(error)) from None
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return _for_libpq(url.set(drivername="postgresql+psycopg").update_query_dict(hosts))
    return url.set(drivername="sqlite") if backend == "sqlite" else url


def _for_libpq(url: URL) -> URL:
    query = {**_POSTGRES_DEFAULTS, **url.query}
    if "," in ",".join(url.normalized_query.get("host", ())):
        query.setdefault("target_session_attrs", "read-write")  # Or a standby that is listed first would do.
    if schema := query.pop("schema", None):  # Prisma's name for it.
        query["options"] = f'{query.get("options", "")} -csearch_path="{schema}"'.strip()
    return url.set(query=query)
