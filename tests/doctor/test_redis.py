"""The checks of Redis."""

import signal

import pytest
from redis import Redis as Client
from redis import RedisError

from dispatcher.queues import connection
from tests.integration import ONE_DATABASE
from tests.support.cluster import RedisCluster
from tests.support.faults import replica_of
from tests.support.plumbing import WatchedRedis
from tests.support.servers import Redis
from tests.support.waiting import wait_for

ALL = (
    "redis",
    "redis version",
    "redis connections",
    "redis eviction",
    "redis coverage",
    "redis memory",
    "redis clock",
)


def test_eviction_matters_only_with_a_limit_on_memory(examine, redis):
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    examine().passes(*ALL)
    redis.client.config_set("maxmemory", "100mb")
    examine().says("redis eviction", "warning", "`volatile-lru`", "maxmemory-policy noeviction")
    redis.client.config_set("maxmemory-policy", "noeviction")
    examine().passes(*ALL)


def test_memory_that_is_nearly_or_wholly_used(examine, redis):
    redis.client.setrange("filler", 40_000_000, "x")
    used = redis.client.info("memory")["used_memory"]
    for share, status in ((0.5, "ok"), (0.95, "warning"), (1.1, "problem")):
        redis.client.config_set("maxmemory", int(used / share))
        examine().says("redis memory", status, "`maxmemory` of")


def test_connections_that_are_nearly_used_up(examine, redis):
    redis.client.config_set("maxclients", 20)
    examine().says("redis connections", "ok", "2 of the 20")
    others = [Client.from_url(redis.url, single_connection_client=True) for _ in range(16)]
    examine().says("redis connections", "warning", "18 of the 20", "Raise `maxclients`")
    redis.client.config_set("maxclients", 17)
    examine().says("redis", "problem", "no connection left", "Raise `maxclients`")
    for each in others:
        each.close()


def test_a_managed_redis_that_refuses_commands(examine, redis):
    redis.client.execute_command("ACL SETUSER default -config")
    examine().passes(*ALL)
    redis.client.execute_command("ACL SETUSER default -info -time")
    report = examine()
    report.passes("redis")
    for check in ALL[1:]:
        report.says(check, "skipped", "provider's console")


def test_a_password_that_redis_repeats_is_neither_shown_nor_logged(examine, tmp_path):
    (folder := tmp_path / "other").mkdir()
    with Redis(folder, "--rename-command", "AUTH", "") as server:
        report = examine(REDIS_URL=server.url.replace("//", "//:hush%2F1@") + "?protocol=2")
        with pytest.raises(RedisError, match="hush") as raised:
            Client(port=server.port, password="hush", protocol=2, retry=None).ping()
    assert "hush" not in connection.reason(raised.value)
    report.says("redis", "problem", "unknown command")
    assert "hush" not in repr(report)


def test_a_replica(examine, redis, tmp_path):
    with replica_of(redis, tmp_path / "replica") as replica:
        examine(REDIS_URL=replica.url).says("redis", "problem", "replica", "primary")


@pytest.mark.slow
def test_a_redis_that_has_frozen(examine, redis):
    redis.process.send(signal.SIGSTOP)
    report = examine()
    report.says("redis", "problem", "Timeout")
    for check in (*ALL[1:], "workers"):
        report.says(check, "skipped")


@pytest.mark.slow
def test_through_sentinel(examine, tmp_path):
    with WatchedRedis(tmp_path / "watched", sentinels=1) as watched:
        examine(REDIS_URL=watched.url).passes(*ALL)
        examine(REDIS_URL=f"{watched.url}2").says("redis", "problem", "none of its Sentinels watches")


@ONE_DATABASE
@pytest.mark.slow
def test_each_primary_of_a_cluster_is_checked_and_named(examine, start_stack, tmp_path):
    with RedisCluster(tmp_path / "cluster", has_replicas=False) as cluster:
        start_stack(REDIS_URL=cluster.url)
        wait_for(lambda: examine(REDIS_URL=cluster.url).of("workers")[0].summary == "1 worker is running.")
        report = examine(REDIS_URL=cluster.url)
        report.passes(*ALL, "release")
        assert [each.summary for each in report.of("redis")] == ["Redis responds."]

        first, second, _ = cluster.primaries
        first.client.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
        first.client.config_set("cluster-require-full-coverage", "yes")
        examine(REDIS_URL=cluster.url).says("redis coverage", "warning", f"127.0.0.1:{first.port}: ")
        first.client.config_set("cluster-require-full-coverage", "no")
        second.stop()
        report = examine(REDIS_URL=cluster.url)
        report.says("redis", "problem", f"127.0.0.1:{second.port}: ")
        report.says("redis eviction", "warning", f"127.0.0.1:{first.port}: ")
        cluster.stop()
        examine(REDIS_URL=cluster.url).says("redis", "problem", "refused")
