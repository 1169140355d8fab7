"""Calls to a shard, and to several at once, so that one which fails delays only its own customers."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from redis import Redis, RedisError
from redis.crc import key_slot
from redis.exceptions import MovedError, NoPermissionError

from dispatcher.queues import connection, scripts
from dispatcher.queues.nodes import Cluster, OneServer, SlotMoving

T = TypeVar("T")

# A Redis that cannot be reached would otherwise add its timeout to every emit.
QUIET_AFTER_FAILURE = 2.0
# How long work for other shards waits for one that has just stopped responding.
_PATIENCE = 0.1
_MOST_REDIRECTS = 3


class Shard:
    """The keys under one hash tag."""

    def __init__(self, nodes: OneServer | Cluster, number: int) -> None:
        self._nodes, self.number, self._tag = nodes, number, nodes.tags[number]
        self._slot = key_slot(self._tag.encode())
        self.is_alone = len(nodes.tags) == 1
        self.failed_at = self._logged_at = -math.inf
        self.is_slow = False
        # After an error it may come back from an old snapshot, or as a replica that was behind.
        self.may_have_lost_data = False

    @property
    def node(self) -> str | None:
        """The address of its primary in a cluster."""
        return self._nodes.name_of(self._slot)

    @property
    def is_quiet(self) -> bool:
        """Calls that can be left out should be."""
        return time.monotonic() < self.failed_at + QUIET_AFTER_FAILURE

    def key(self, name: str) -> str:
        return scripts.KEYS[name] + self._tag

    def run(self, script: str, request: object) -> Any:
        return self.call(lambda redis: scripts.run(redis, script, self._tag, request))

    def call(self, command: Callable[[Redis], T]) -> T:
        """It is sent again only after MOVED, which means that it was not run."""
        for _ in range(_MOST_REDIRECTS):
            with suppress(MovedError), self.client() as redis:
                return command(redis)
        raise self._noted(SlotMoving(f"The nodes disagree about which of them has slot {self._slot}."))

    @contextmanager
    def client(self) -> Iterator[Redis]:
        try:
            with self._nodes.client_for(self._slot) as redis:
                yield redis
        except MovedError:
            if self.is_alone:
                raise self._noted(RedisError("Redis has become a cluster. Restart this process.")) from None
            raise
        except RedisError as error:
            # A Redis user may be denied channels, and still be allowed all else.
            if not (isinstance(error, NoPermissionError) and "channel" in str(error)):
                self._noted(error)
            raise

    def _noted(self, error: RedisError) -> RedisError:
        self.failed_at = time.monotonic()
        self.may_have_lost_data |= not isinstance(error, SlotMoving)
        if self.failed_at > self._logged_at + QUIET_AFTER_FAILURE:
            self._logged_at = self.failed_at
            connection.report(error, **({} if self.is_alone else {"shard": self.number}))
        return error


AnyShard = TypeVar("AnyShard", bound=Shard)


def at_once(calls: Mapping[AnyShard, Callable[[], T]], *, waits_for_all: bool = False) -> dict[AnyShard, T]:
    """Returns the results of the calls that ended in time, and with no RedisError. The others go on alone.

    It waits only briefly, and not at all for a shard whose last call was too slow.
    """
    results: dict[AnyShard, T] = {}
    end = time.monotonic() + _PATIENCE

    def make(shard: AnyShard) -> None:
        with suppress(RedisError):
            results[shard] = calls[shard]()
        shard.is_slow = time.monotonic() > end

    threads = {}
    for shard in calls:
        if shard.is_alone:
            make(shard)
        else:
            threads[shard] = threading.Thread(target=make, args=[shard], daemon=True)
            threads[shard].start()
    for shard, thread in threads.items():
        if waits_for_all:
            thread.join()
        elif not shard.is_slow:
            thread.join(max(end - time.monotonic(), 0))
            shard.is_slow |= thread.is_alive()
    return dict(results)
