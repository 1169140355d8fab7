"""Keeps the processes of `dispatcher receive` running, and stops them together."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from dispatcher.logs import log
from dispatcher.serving import DRAIN_SECONDS

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_RESTART_SECONDS = 0.2


def start(work: Callable[[], None], orphan_signal: signal.Signals) -> BaseProcess:
    """Forks a child that gets `orphan_signal` if this process is killed."""

    def signal_when_orphaned() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), orphan_signal)

    def run() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=signal_when_orphaned, daemon=True).start()
        work()

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    return child


def supervise(server: BaseProcess, processors: Sequence[Callable[[], None]]) -> int:
    """Replaces processors that die, until a signal or the server's end. Returns the exit code."""
    signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _frame: signals.append(received))
    running = [start(work, signal.SIGKILL) for work in processors]
    while not signals and server.is_alive():
        for index, child in enumerate(running):
            if not child.is_alive():
                log.error("webhook_processor_died", exit_code=child.exitcode)
                running[index] = start(processors[index], signal.SIGKILL)
        time.sleep(_RESTART_SECONDS)

    children = [server, *running]
    for child in children:
        child.terminate()
    deadline = time.monotonic() + DRAIN_SECONDS + 2
    # The first signal drains; a second one stops.
    while (alive := [each for each in children if each.is_alive()]) and len(signals) < 2:
        if time.monotonic() > deadline:
            break
        wait([each.sentinel for each in alive], _RESTART_SECONDS)
    for child in alive:
        child.kill()
    return 0 if signals else 1
