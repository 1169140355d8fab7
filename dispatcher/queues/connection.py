"""The client for REDIS_URL, and the check that it leads to a Redis which can serve."""

import ssl
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from dispatcher.common import redis_urls
from dispatcher.common.errors import Misconfigured
from dispatcher.common.logs import log
from dispatcher.queues import sentinel


def connect(url: str, timeout: float) -> Redis:
    """Checks the URL's options now, though nothing connects until it is used.

    For a cluster, this is a client of the first node in the URL.
    """
    if watched := redis_urls.watched(url):
        url = watched.primary_url
    elif (seeds := redis_urls.seeds(url)) and seeds.is_cluster:
        url = seeds.url_of(seeds.addresses[0])
    options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    if url.startswith("rediss:"):
        # From Python 3.13 on, the default refuses a CA without extensions that `openssl req -x509` omits.
        options["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
    try:
        # No retries: a claim that was carried out but whose response was lost must not run twice.
        redis: Redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), **options)
        given = redis.connection_pool.connection_kwargs
        redis.connection_pool.connection_class(**given)
        if watched:
            redis = sentinel.connect(watched, {"retry": given["retry"], **options})
    except (ValueError, TypeError, RedisError):
        raise Misconfigured("has an option that is unknown or not valid.", field="REDIS_URL") from None
    if authorities := given.get("ssl_ca_certs"):
        try:
            ssl.create_default_context(cafile=authorities)
        except OSError as error:
            raise Misconfigured(
                f"has `ssl_ca_certs`, which is not a readable PEM file: {error}", field="REDIS_URL"
            ) from None
    return redis


def unverified(url: str) -> str:
    """Still encrypted, but with any certificate. For a URL that a host sets and its user cannot edit."""
    if not url.startswith(("rediss:", "rediss+")):
        return url
    address, _, query = url.partition("?")
    return f"{address}?ssl_cert_reqs=none&{query}"  # Of two values, redis-py takes the first.


def reason(error: RedisError) -> str:
    if "CERTIFICATE_VERIFY_FAILED" not in str(error):
        # Redis repeats the arguments of a command that it does not know, and AUTH's is the password.
        return str(error).partition(", with args beginning with")[0]
    return f"{error} Add `?ssl_ca_certs=FILE` to REDIS_URL, or set DISPATCHER_REDIS_TLS_VERIFY=false."


def report(error: RedisError, **fields: object) -> None:
    log.warning("redis_unavailable", reason=reason(error), **fields)


def drop_idle_connections(redis: Redis) -> None:
    """After any error. In a switchover the address moves to the new primary, and kept connections do not."""
    redis.connection_pool.disconnect(inuse_connections=False)


def require_supported(url: str, redis: Redis) -> None:
    """One that does not respond passes, since events are accepted while Redis is down."""
    try:
        server = redis.info("server")
    except RedisError as error:
        pool = redis.connection_pool
        if isinstance(pool, sentinel.Pool) and pool.is_name_unknown:
            reason = f"names the primary {pool.service_name!r}, which none of its Sentinels watches."
            raise Misconfigured(reason, field="REDIS_URL") from None
        if "in cluster mode" in str(error):  # The response to the connection's first command.
            reason = "has a database number, and leads to a Redis Cluster, which has none. Remove the number."
            raise Misconfigured(reason, field="REDIS_URL") from None
        return
    mode = server.get("redis_mode") or server.get("server_mode")  # Valkey's name for it.
    if mode == "sentinel":
        reason = "leads to a Sentinel. Write it as redis+sentinel://one:26379,two:26379/mymaster."
        raise Misconfigured(reason, field="REDIS_URL")
    if mode == "standalone" and (seeds := redis_urls.seeds(url)) and seeds.is_cluster:
        reason = "leads to a Redis that is not in cluster mode. Remove `+cluster`, and name one host."
        raise Misconfigured(reason, field="REDIS_URL")
