"""Runs `dispatcher receive`: a web server, and processors in processes that a handler may crash."""

import multiprocessing
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.process import BaseProcess

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from dispatcher import ids, tracing
from dispatcher.logs import log
from dispatcher.receiver.inbox import Inbox
from dispatcher.receiver.metrics import Metrics
from dispatcher.receiver.processor import Processor
from dispatcher.receiver.router import Router
from dispatcher.receiver.server import SERVICE_NAME
from dispatcher.receiver.storage import InboxDatabase
from dispatcher.serving import DRAIN_SECONDS
from dispatcher.settings import Settings

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_POLL_SECONDS = 0.1


def processors(
    router: Router, sources: Sequence[str], settings: Settings, count: int
) -> list[Callable[[], None]]:
    """Each keeps its name across restarts, so it can take back at once what its predecessor held."""
    return [partial(_process, router, sources, settings, ids.new("proc")) for _ in range(count)]


def run(server_command: Sequence[str], listener: socket.socket, work: Sequence[Callable[[], None]]) -> int:
    """Replaces processors that die, until a signal or the server's end. Returns the exit code."""
    signals: list[int] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _frame: signals.append(received))
    with listener:
        # The server stops when its input closes, as it does if this process is killed.
        server = subprocess.Popen(server_command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    running = [_fork(each) for each in work]
    while not signals and server.poll() is None:
        for index, child in enumerate(running):
            if not child.is_alive():
                log.error("webhook_processor_died", exit_code=child.exitcode)
                running[index] = _fork(work[index])
        time.sleep(_POLL_SECONDS)

    children: list[subprocess.Popen[bytes] | BaseProcess] = [server, *running]
    for each in children:
        each.terminate()
    deadline = time.monotonic() + DRAIN_SECONDS + 2
    # The first signal drains; a second one stops.
    while len(signals) < 2 and time.monotonic() < deadline:
        if server.poll() is not None and not any(child.is_alive() for child in running):
            break
        time.sleep(_POLL_SECONDS)
    for each in children:
        each.kill()
    return 0 if signals else 1


def _fork(work: Callable[[], None]) -> BaseProcess:
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    return child


def _process(router: Router, sources: Sequence[str], settings: Settings, name: str) -> None:
    stop = threading.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    tracing.configure(SERVICE_NAME)
    database = InboxDatabase(None, settings, is_prepared=True)
    metrics = Metrics(database, Inbox(database), sources)
    # A thread cannot be stopped, so a handler that overruns takes its process with it.
    Processor(router, database, metrics, sources, settings, name, on_overrun=partial(os._exit, 1)).run(stop)
    if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
        provider.shutdown()  # A forked child skips exit handlers.


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
