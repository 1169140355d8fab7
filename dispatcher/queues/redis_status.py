"""Whether Redis can do its job, and which workers have sent it a heartbeat."""

from typing import NamedTuple, cast

from redis import Redis, RedisError, ResponseError
from redis.exceptions import OutOfMemoryError
from rq.worker_registration import REDIS_WORKER_KEYS, WORKERS_BY_QUEUE_KEY

from dispatcher.queues.connection import drop_idle_connections
from dispatcher.views import RedisFault

# A field that our workers add to RQ's record of them.
STALLED = "stalled"


class RedisStatus(NamedTuple):
    workers: int | None = None
    stalled_workers: int = 0
    redis_fault: RedisFault | None = None


def take(redis: Redis, workers_queue: str) -> RedisStatus:
    registry = WORKERS_BY_QUEUE_KEY % workers_queue
    try:
        # A replica or a full Redis still answers reads, with no workers since none can check in.
        redis.set("webhook:probe", 1, px=1000)
        records = {
            key: redis.hmget(key, ["birth", STALLED]) for key in cast(set[bytes], redis.smembers(registry))
        }
        if dead := [key for key, fields in records.items() if fields == [None, None]]:
            redis.srem(registry, *dead)
            redis.srem(REDIS_WORKER_KEYS, *dead)
    except RedisError as error:
        drop_idle_connections(redis)
        if isinstance(error, OutOfMemoryError):
            return RedisStatus(redis_fault="full")
        return RedisStatus(redis_fault="read_only" if isinstance(error, ResponseError) else "unreachable")
    return RedisStatus(len(records) - len(dead), sum(fields[1] == b"1" for fields in records.values()))
