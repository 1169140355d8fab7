"""A real Redis Cluster on loopback ports."""

from contextlib import ExitStack, contextmanager

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS

from tests.support.processes import free_port
from tests.support.servers import Redis, send_until_accepted
from tests.support.waiting import wait_for


class Node(Redis):
    def __init__(self, folder, *options):
        folder.mkdir(parents=True)
        self.bus_port = free_port()
        clustered = ["--cluster-enabled", "yes", "--cluster-port", self.bus_port]
        # So a replica syncs at once, and leaves no snapshot that a restart would load.
        syncing = ["--repl-diskless-sync-delay", 0, "--repl-diskless-load", "swapdb"]
        super().__init__(folder, *clustered, *syncing, *options)
        self.id = self.cluster("MYID").decode()

    def cluster(self, *arguments):
        return self.client.execute_command("CLUSTER", *arguments)

    @property
    def is_primary(self):
        return self.client.info("replication")["role"] == "master"

    def has_settled(self):
        is_linked = self.client.info("replication").get("master_link_status", "up") == "up"
        return is_linked and b"cluster_state:ok" in self.cluster("INFO")

    def slots(self):
        """Each range as its first slot, its last, and the ports of its primary and replicas."""
        return sorted(
            (first, last, [node[1] for node in nodes]) for first, last, *nodes in self.cluster("SLOTS")
        )


class RedisCluster(ExitStack):
    """Three primaries with equal ranges of slots. It can stand in for a `Redis`: all nodes stop and start.

    `groups` has each primary with its replica, if there are replicas. `options` are redis-server's.
    """

    def __init__(self, folder, *options, has_replicas=True, node_timeout=2):
        super().__init__()
        options += ("--cluster-node-timeout", node_timeout * 1000, "--cluster-require-full-coverage", "no")
        options += ("--cluster-allow-replica-migration", "no", "--cluster-replica-validity-factor", 0)
        try:
            self.groups = [
                [self.enter_context(Node(folder / f"{n}-{m}", *options)) for m in range(1 + has_replicas)]
                for n in range(3)
            ]
            self.nodes = [node for group in self.groups for node in group]
            self._join()
        except BaseException:
            self.close()
            raise
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{each.port}" for each in self.primaries)

    def _join(self):
        for n, primary in enumerate(self.primaries):
            primary.cluster("SET-CONFIG-EPOCH", n + 1)
            primary.cluster("ADDSLOTS", *range(n * SLOTS // 3, (n + 1) * SLOTS // 3))
        for n, node in enumerate(self.nodes):
            for other in self.nodes[:n]:
                node.cluster("MEET", "127.0.0.1", other.port, other.bus_port)
        for primary, *replicas in self.groups:
            for replica in replicas:
                send_until_accepted(replica.client, "CLUSTER", "REPLICATE", primary.id)
        self.settle()

    @property
    def primaries(self):
        return [group[0] for group in self.groups]

    def primary_of(self, slot):
        [port] = (ports[0] for first, last, ports in self.nodes[0].slots() if first <= slot <= last)
        return next(each for each in self.nodes if each.port == port)

    def stop(self):
        for node in self.nodes:
            node.stop()

    def start(self):
        for node in self.nodes:
            node.process.start()
        for node in self.nodes:
            node.wait_until_up()
        self.settle()

    @contextmanager
    def without_primary(self, number):
        """Kills or freezes one, and yields the replica that takes its place. It returns as the replica."""
        old, new = self._next_group()
        old.process.send(number)
        wait_for(lambda: new.is_primary)
        yield new
        old.stop()
        old.start()
        wait_for(lambda: not old.is_primary)
        self.settle()

    @contextmanager
    def switching_over(self):
        """As an operator does it."""
        old, new = self._next_group()
        new.cluster("FAILOVER")
        wait_for(lambda: new.is_primary and not old.is_primary)
        yield new
        self.settle()

    @contextmanager
    def moving(self, slot, target):
        """By the steps of `redis-cli --cluster reshard`. Meanwhile, half of the slot's keys have moved."""
        source = self.primary_of(slot)

        def move(count):
            keys = source.cluster("GETKEYSINSLOT", slot, count)
            return keys and source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)

        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)
        move(source.cluster("COUNTKEYSINSLOT", slot) // 2)
        try:
            yield
        finally:
            while move(10):
                pass
            for each in dict.fromkeys([target, source, *self.primaries]):
                each.cluster("SETSLOT", slot, "NODE", target.id)
            self.settle()

    def _next_group(self):
        """Each in turn."""
        self.groups.append(self.groups.pop(0))
        return self.groups[-1]

    def settle(self):
        def is_settled():
            views = [[(*ends, ports[0]) for *ends, ports in each.slots()] for each in self.nodes]
            is_whole = sum(last - first + 1 for first, last, _ in views[0]) == SLOTS
            is_agreed = all(each == views[0] for each in views)
            has_roles = sum(each.is_primary for each in self.nodes) == len(self.groups)
            return is_whole and is_agreed and has_roles and all(each.has_settled() for each in self.nodes)

        wait_for(is_settled)
        for group in self.groups:
            group.sort(key=lambda each: not each.is_primary)
