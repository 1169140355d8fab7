"""Rejects, at the start, a Redis that could never serve."""

from redis import Redis, RedisError

from dispatcher.common.errors import Misconfigured
from dispatcher.queues import sentinel

_UNSUPPORTED = {
    # A claim's script reads the queues of many endpoints, which a cluster would spread over its nodes.
    "cluster": "leads to a Redis Cluster, which is not supported. Use a single Redis, or Sentinel.",
    "sentinel": "leads to a Sentinel. Write it as redis+sentinel://one:26379,two:26379/mymaster.",
}


def require_supported(redis: Redis) -> None:
    """One that does not respond passes, since events are accepted while Redis is down."""
    try:
        server = redis.info("server")
    except RedisError as error:
        pool = redis.connection_pool
        if isinstance(pool, sentinel.Pool) and pool.is_name_unknown:
            reason = f"names the primary {pool.service_name!r}, which none of its Sentinels watches."
            raise Misconfigured(reason, field="REDIS_URL") from None
        # With a database's number in the URL, a cluster refuses the connection's first command.
        server = {"redis_mode": "cluster"} if "in cluster mode" in str(error) else {}
    mode = server.get("redis_mode") or server.get("server_mode")  # Valkey's name for it.
    if mode in _UNSUPPORTED:
        raise Misconfigured(_UNSUPPORTED[mode], field="REDIS_URL")
