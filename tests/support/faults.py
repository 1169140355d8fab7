"""What the tests and the game day do to the dispatcher's servers."""

import asyncio
import operator
import threading
from contextlib import contextmanager, suppress
from functools import partial

from tests.support.processes import free_port
from tests.support.servers import Redis
from tests.support.waiting import wait_for

_RAISING = (
    "CREATE OR REPLACE FUNCTION damaged() RETURNS trigger LANGUAGE plpgsql"
    " AS $$ BEGIN RAISE internal_error; END $$"
)


class Address:
    """A port that stands for a server's name. Connections stay where it led when they were made.

    `delay` is the seconds that it adds to a round trip.
    """

    def __init__(self, target=None, port=None, delay=0):
        self.port, self.target, self._delay = port or free_port(), target, delay
        self._writers, self.connections = set(), 0
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._join, "127.0.0.1", self.port))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    @contextmanager
    def leading_to(self, port):
        """As when a primary is demoted: its clients reconnect to it before its name has moved on."""
        before, self.target = self.target, port
        self._loop.call_soon_threadsafe(self._cut)
        try:
            yield
        finally:
            self.target = before

    def _cut(self):
        for writer in self._writers:
            writer.close()

    async def _join(self, reader, writer):
        self.connections += 1
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            self._writers.add(writer)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer, self._delay))
        self._writers.discard(writer)
        writer.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._cut)


async def _copy(reader, writer, delay=0):
    later = partial(asyncio.get_running_loop().call_later, delay) if delay else operator.call
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            later(writer.write, data)
    later(writer.close)


def replica_of(primary, folder):
    folder.mkdir()
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica = Redis(folder, "--replicaof", "127.0.0.1", primary.port)
    wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
    return replica


def damage_row(database, delivery_id, operations=("UPDATE",)):
    """Makes these operations on one delivery's row fail, on PostgreSQL as a damaged page does."""
    with database.write() as connection:
        action = "BEGIN SELECT RAISE(ABORT, 'damaged'); END"
        if not database.is_sqlite:
            action = "EXECUTE FUNCTION damaged()"
            connection.exec_driver_sql(_RAISING)
        for operation in operations:
            connection.exec_driver_sql(
                f"CREATE TRIGGER {operation}_{delivery_id} BEFORE {operation} ON webhook_deliveries"
                f" FOR EACH ROW WHEN (OLD.id = '{delivery_id}') {action}"
            )


@contextmanager
def damaged_table(database, table, operation):
    """On PostgreSQL."""
    with database.write() as connection:
        connection.exec_driver_sql(
            f"{_RAISING}; CREATE TRIGGER damaged BEFORE {operation} ON webhook_{table}"
            " FOR EACH ROW EXECUTE FUNCTION damaged()"
        )
    yield
    with database.write() as connection:
        connection.exec_driver_sql(f"DROP TRIGGER damaged ON webhook_{table}")
