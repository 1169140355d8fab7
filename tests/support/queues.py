"""A worker's steps, for tests that take them one by one."""

from dispatcher.worker.reconciler import Rebuilder
from dispatcher.worker.relay import Relay


def only_shard(services):
    [shard] = services.queues.shards()
    return shard


def rebuild(services):
    for shard in services.queues.shards():
        Rebuilder(services).rebuild(shard)


def relay(services):
    for shard in services.queues.shards():
        Relay(services).fill_due_queues(shard)
