"""A Redis whose primary is whichever one its Sentinels name."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from redis import Redis, RedisError, ResponseError
from redis.connection import SSLConnection, parse_url
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from dispatcher.common.logs import log
from dispatcher.common.redis_urls import Address, Watched

_ASK_EVERY = 1.0
_LONGEST_TIMEOUT = 1.0


def connect(watched: Watched, options: Mapping[str, Any]) -> Redis:
    """`options` are redis-py's. Those for sockets and TLS apply to the Sentinels too."""
    given = {**options, **parse_url(watched.primary_url)}  # type: ignore[no-untyped-call]
    del given["host"]
    given["ssl"] = given.pop("connection_class", None) is SSLConnection
    shared = {name: value for name, value in given.items() if name.startswith(("ssl", "socket_", "retry"))}
    for name in ("socket_timeout", "socket_connect_timeout"):
        shared[name] = min(shared[name], _LONGEST_TIMEOUT)
    sentinels = [
        Redis(host, port, username=watched.username, password=watched.password, protocol=2, **shared)
        for host, port in watched.sentinels
    ]
    return Redis.from_pool(Pool(watched.name, sentinels, **given))


class Pool(SentinelConnectionPool):
    """A thread asks the Sentinels every second, and connections go where they last pointed.

    This keeps limits holding across all workers. redis-py alone asks only to connect, so after a switchover
    a worker would go on using the old primary for ten seconds, while others counted on the new one.
    It would also find no primary while all Sentinels are down.
    """

    def __init__(self, name: str, sentinels: list[Redis], **options: Any) -> None:
        self._sentinels = sentinels
        self._primary: Address | None = None
        self._last_error = ""
        self._starting = threading.Lock()
        self._closing: threading.Event | None = None
        self.is_name_unknown = False
        super().__init__(name, self, **options)  # type: ignore[no-untyped-call]

    def discover_master(self, _name: str) -> Address:
        """What redis-py calls for each new connection."""
        with self._starting:
            if self._closing is None:
                self._ask()
                self._closing = threading.Event()
                threading.Thread(target=self._follow, args=[self._closing], daemon=True).start()
        if self._primary is None:
            raise MasterNotFoundError(
                f"No Sentinel names a primary for {self.service_name}: {self._last_error}"
            )
        return self._primary

    def disconnect(self, inuse_connections: bool = True) -> None:
        if inuse_connections and self._closing:  # The client is being closed.
            self._closing.set()
            self._closing = None
        super().disconnect(inuse_connections)

    def _follow(self, closing: threading.Event) -> None:
        while not closing.wait(_ASK_EVERY):
            before = self._primary
            self._ask()
            if self._primary and self._primary != before and not closing.is_set():
                log.info("redis_primary_changed", host=self._primary[0], port=self._primary[1])
                with suppress(RedisError):
                    # Closes the idle connections. Those in use are closed as they come back.
                    self.get_master_address()  # type: ignore[no-untyped-call]
        for sentinel in self._sentinels:
            sentinel.close()

    def _ask(self) -> None:
        """All of them, since one that was cut off from the rest goes on naming the old primary."""
        named: list[tuple[int, Address]] = []
        errors: list[RedisError] = []
        for sentinel in self._sentinels:
            try:
                named.append(_epoch_and_primary(sentinel, self.service_name))
            except RedisError as error:
                errors.append(error)
        reason = "" if named else " ".join(dict.fromkeys(map(str, errors)))
        if reason and not self._last_error and self._primary:
            log.warning("sentinels_unavailable", reason=reason)
        self._last_error = reason
        self.is_name_unknown = not named and all(
            isinstance(each, ResponseError) and "No such master" in str(each) for each in errors
        )
        if named:
            self._primary = max(named, key=lambda each: each[0])[1]


def _epoch_and_primary(sentinel: Redis, name: str) -> tuple[int, Address]:
    """Each failover raises the epoch. During one, only the second command names the new primary."""
    ask: Any = sentinel.execute_command
    fields = ask("SENTINEL", "MASTER", name)
    if not (address := ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)):
        raise MasterNotFoundError(f"A Sentinel has stopped watching {name}.")
    return int(fields[fields.index(b"config-epoch") + 1]), (address[0].decode(), int(address[1]))
