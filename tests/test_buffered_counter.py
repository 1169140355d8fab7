import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dispatcher.db import buffered_counter, tables
from dispatcher.db.buffered_counter import BufferedCounter
from dispatcher.db.database import Database
from tests.support.waiting import wait_for

PROGRAM = """
import atexit, sys
from dispatcher.db import tables
from dispatcher.db.database import Database
from dispatcher.db.buffered_counter import BufferedCounter

database = Database(sys.argv[1])
with database.write() as connection:
    tables.traffic.create(connection, checkfirst=True)
    print(connection.exec_driver_sql("SELECT sum(succeeded) FROM webhook_traffic").scalar())
counter, handlers = BufferedCounter(database, tables.traffic), atexit._ncallbacks()
for _ in range(3):
    counter.flush()
    counter.add(("", 1), succeeded=1)
print(atexit._ncallbacks() - handlers)
"""


@pytest.mark.slow
def test_flushing_adds_no_exit_handler_and_the_last_counts_are_kept(tmp_path):
    command = [sys.executable, "-c", PROGRAM, f"sqlite:///{tmp_path}/counts.db"]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(2)]
    assert runs == [["None", "0"], ["3", "0"]]


FORKING = """
import os, signal, sys, threading
from dispatcher.db import tables
from dispatcher.db.database import Database
from dispatcher.db.buffered_counter import BufferedCounter

parent, is_saving, may_save = os.getpid(), threading.Event(), threading.Event()

class Held(Database):
    def write(self):
        if os.getpid() == parent:
            is_saving.set()
            may_save.wait()
        return super().write()

counter = BufferedCounter(Held(sys.argv[1]), tables.traffic)
counter.add(("", 1), succeeded=1)
is_saving.wait()
counter.add(("", 1), succeeded=10)
if os.fork():
    os.wait()
    may_save.set()
else:
    signal.alarm(20)  # Ends a child that hangs.
    counter.add(("", 1), succeeded=100)
"""


@pytest.mark.slow
def test_a_child_that_is_forked_during_a_save_ends_and_saves_only_its_own_counts(tmp_path):
    url = f"sqlite:///{tmp_path}/counts.db"
    with closing(Database(url)) as database:
        with database.write() as connection:
            tables.traffic.create(connection)
        subprocess.run([sys.executable, "-c", FORKING, url], check=True)
        with database.read() as connection:
            assert connection.execute(tables.traffic.select()).one().succeeded == 111


def test_flushes_that_share_a_save_all_get_its_error(tmp_path, monkeypatch):
    monkeypatch.setattr(buffered_counter, "FLUSH_SECONDS", 3600)

    def count_and_flush():
        counter.add(("", 1), succeeded=1)
        together.wait()
        return counter.flush()

    with closing(Database(f"sqlite:///{tmp_path}/without-tables.db")) as database:
        counter, together = BufferedCounter(database, tables.traffic), threading.Barrier(3)
        counter._saves._gather = lambda: wait_for(lambda: len(counter._saves._waiting) == 3)
        with ThreadPoolExecutor(3) as threads:
            flushes = [threads.submit(count_and_flush) for _ in range(3)]
    assert ["no such table" in str(each.exception()) for each in flushes] == [True] * 3
