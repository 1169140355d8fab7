"""Counts the commands that each primary of a cluster runs, through its restarts and failovers."""

import threading
from collections import Counter
from contextlib import suppress
from typing import Self

import click
from redis import Redis, RedisError

from tests.support.cluster import Node, RedisCluster

# Of three primaries. The traffic has only thirty customers, and some have two endpoints.
_LEAST, _MOST = 0.2, 0.5


class CommandShares:
    """A replica that is promoted goes on with its primary's count."""

    def __init__(self, cluster: RedisCluster) -> None:
        self._counts: Counter[int] = Counter(dict.fromkeys(range(len(cluster.groups)), 0))
        self._ended = threading.Event()
        self._threads = [
            threading.Thread(target=self._count, args=[number, node])
            for number, group in enumerate(cluster.groups)
            for node in group
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def judge(self) -> list[str]:
        """Returns its failures."""
        total, failures = self._counts.total(), []
        for number, count in self._counts.items():
            click.echo(f"{f'commands on primary {number + 1}':<34}{count:>11,}  {count / total:.0%}")
            if not _LEAST <= count / total <= _MOST:
                failures.append(f"primary {number + 1} ran {count / total:.0%} of the commands")
        return failures

    def _count(self, number: int, node: Node) -> None:
        before = None
        with Redis.from_url(node.url, retry=None, socket_timeout=1) as client:
            while not self._ended.wait(0.25):
                with suppress(RedisError):
                    info = client.info()
                    so_far = info["total_commands_processed"]
                    if before is not None and info["role"] == "master":
                        self._counts[number] += max(so_far - before, 0)  # A restart sets it to 0.
                    before = so_far
