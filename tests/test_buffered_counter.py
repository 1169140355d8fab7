import subprocess
import sys

import pytest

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
