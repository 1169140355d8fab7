import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatcher.common.errors import Unavailable
from dispatcher.db.group_commit import GroupCommit
from tests.support.waiting import wait_for


def run_together(handle, items):
    """Calls a GroupCommit from one thread for each item, holding the first until all are waiting."""
    everyone_waits = threading.Event()
    group = GroupCommit(handle, gather=everyone_waits.wait)
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(group, item) for item in items]
        wait_for(lambda: len(group._waiting) == len(items))
        everyone_waits.set()
    return [future.exception() or future.result() for future in futures]


def test_concurrent_calls_share_one_batch_and_get_their_own_results():
    batches = []

    def double(items):
        batches.append(items)
        return [item * 2 for item in items]

    assert run_together(double, range(20)) == list(range(0, 40, 2))
    assert len(batches) == 1


def test_an_item_that_raises_fails_alone():
    results = run_together(lambda items: [12 // item for item in items], [1, 2, 0, 3, 4])
    assert isinstance(results.pop(2), ZeroDivisionError)
    assert results == [12, 6, 4, 3]


def test_an_outage_fails_the_batch_without_splitting_it():
    batches = []

    def fail(items):
        batches.append(items)
        raise Unavailable("down")

    assert all(isinstance(result, Unavailable) for result in run_together(fail, range(8)))
    assert len(batches) == 1


# Greenlets can be interrupted where threads cannot, and only a process that gevent has patched has them wait.
INTERRUPTING = """
from gevent import monkey; monkey.patch_all()
import gevent, gevent.event, sys
from dispatcher.db.group_commit import GroupCommit

may_finish = gevent.event.Event()
group = GroupCommit(lambda items: may_finish.wait() and items, limit=1)
callers = [gevent.spawn(group, number) for number in range(4)]
gevent.idle()
callers.pop(int(sys.argv[1])).kill()
may_finish.set()
gevent.idle()
print(*(caller.value for caller in callers), group(4))
"""


@pytest.mark.parametrize("interrupted", range(4))
def test_the_others_finish_when_a_caller_is_interrupted(interrupted):
    ran = subprocess.run(
        [sys.executable, "-c", INTERRUPTING, str(interrupted)], capture_output=True, text=True
    )
    assert ran.stdout.split() == [str(number) for number in range(5) if number != interrupted], ran.stderr
