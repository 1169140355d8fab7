"""Reads what Redis says of itself and of the workers. Unlike `redis_status`, it writes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, cast

from redis import Redis, RedisError, ResponseError

from dispatcher.common import clock
from dispatcher.queues.shards import Shard


class Node:
    """One primary. A command that the server refuses raises ResponseError."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        given = redis.connection_pool.connection_kwargs
        self.address = f"{given.get('host')}:{given.get('port')}"

    def ping(self) -> None:
        self._redis.ping()

    def info(self, section: str) -> dict[str, Any]:
        """A managed service may leave out any field."""
        return self._redis.info(section)

    def clients(self) -> tuple[int, int]:
        """How many are connected, and how many may be. Raises KeyError if the server hides either."""
        found = self.info("clients")
        if "maxclients" not in found:  # As in Redis 6.0. Managed services refuse CONFIG, so it comes second.
            with suppress(ResponseError):
                found |= cast(dict[str, Any], self._redis.config_get("maxclients"))
        return found["connected_clients"], int(found["maxclients"])

    def needs_all_slots(self) -> bool:
        """Whether it is a node of a cluster that stops when any of its slots has no primary."""
        if not self.info("cluster").get("cluster_enabled"):
            return False
        return "yes" in cast(dict[str, str], self._redis.config_get("cluster-require-full-coverage")).values()

    def time(self) -> datetime:
        seconds, microseconds = self._redis.time()
        return clock.from_microseconds(seconds * 1_000_000 + microseconds)


class LiveWorker(NamedTuple):
    host: str
    # None for a release from before workers recorded theirs.
    release: str | None
    is_stalled: bool


def live_workers(shards: Sequence[Shard]) -> list[LiveWorker]:
    """Raises RedisError if it finds none while a shard is down, since they may have registered there."""
    found: dict[bytes, LiveWorker] = {}
    failure = None
    for shard in shards:
        try:
            found |= shard.call(partial(_registered, shard))
        except RedisError as error:
            failure = error
    if failure and not found:
        raise failure
    return list(found.values())


def _registered(shard: Shard, redis: Redis) -> dict[bytes, LiveWorker]:
    """By name, since a worker that has turned to another shard is in both for a few seconds."""
    found = {}
    for key in cast(set[bytes], redis.smembers(shard.key("OUR_WORKERS"))):
        host, release, stalled = cast(list[Any], redis.hmget(key, ["hostname", "release", "stalled"]))
        if host is not None:
            name = key.removeprefix(shard.key("WORKER").encode())
            found[name] = LiveWorker(host.decode(), release and release.decode(), stalled == b"1")
    return found
