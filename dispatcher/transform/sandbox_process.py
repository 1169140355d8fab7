"""One sandbox process and the jobs that wait for it. It starts with the first, and ends when it is idle."""

import math
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from dispatcher.common.errors import Unavailable
from dispatcher.transform import sandbox

INTERRUPTED = "InternalError: interrupted"
CRASHED = "the engine crashed"
_NO_PROCESS = "The process that runs transformations did not start, or stopped answering."
_IDLE_SECONDS = 300
# Its own limits are on CPU time. This is only for a process that does not get to run at all.
_SILENT_SECONDS = 60
# Jobs go in batches, for the `extras` benchmark: singly, each would wait a round of a busy worker's loop.
_BATCH_SECONDS = 0.01


class SandboxReply(msgspec.Struct, kw_only=True):
    """Code can tamper with the runner, so nothing in it is trusted."""

    seconds: float = 0
    error: str | None = None
    line: int | None = None
    logs: list[str] = []
    cancel: bool = False
    is_changed: bool = False
    method: Any = None
    url: Any = None
    headers: Any = None
    # It comes in a frame of its own.
    body: bytes = b""


@dataclass(eq=False)
class _Job:
    frames: bytes
    expected_seconds: float
    since: float = field(default_factory=time.monotonic)
    reply: Future[SandboxReply] = field(default_factory=Future)


class SandboxProcess:
    """`seconds` is the CPU time that a job may have."""

    def __init__(self, seconds: float, niceness: int = 0) -> None:
        self.seconds, self._niceness = seconds, niceness
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        self._is_served = False

    def run(self, frames: bytes, expected_seconds: float) -> SandboxReply:
        job = _Job(frames, expected_seconds)
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
            starts, self._is_served = not self._is_served, True
        if starts:
            threading.Thread(target=self._serve, daemon=True).start()
        return job.reply.result()

    def _serve(self) -> None:
        while batch := self._next_batch(0, or_stop=True):
            try:
                with self._process() as (process, channel, source):
                    while batch and self._run_batch(process, channel, source, batch):
                        batch = self._next_batch(_IDLE_SECONDS)
            except (OSError, EOFError):
                for job in batch:
                    job.reply.set_exception(Unavailable(_NO_PROCESS))

    def _next_batch(self, timeout: float, *, or_stop: bool = False) -> list[_Job]:
        """First those that have waited longest for their size: small ones go sooner, and none starves."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, timeout)
            now, total, batch = time.monotonic(), 0.0, []
            self._waiting.sort(key=lambda job: (now - job.since) / job.expected_seconds)
            while self._waiting and total < _BATCH_SECONDS:
                batch.append(self._waiting.pop())
                total += batch[-1].expected_seconds
            self._is_served = bool(batch) or not or_stop
            return batch

    def _run_batch(
        self, process: "subprocess.Popen[bytes]", channel: socket.socket, source: BinaryIO, batch: list[_Job]
    ) -> bool:
        """Takes each job off `batch` as it ends. Returns whether the process is still there."""
        try:
            channel.sendall(b"".join([sandbox.framed(b"%d" % len(batch)), *(job.frames for job in batch)]))
        except ConnectionError:  # It was killed while idle, which is no job's doing.
            self._put_back(batch)
            return False
        while batch:
            try:
                head, body = (sandbox.read_frame(source, 2 * sandbox.LONGEST_REPLY) for _ in range(2))
                reply = msgspec.json.decode(head, type=SandboxReply)
            except (EOFError, ConnectionError, msgspec.DecodeError):
                process.kill()
                error = INTERRUPTED if process.wait() == -signal.SIGPROF else CRASHED
                batch.pop(0).reply.set_result(SandboxReply(error=error, seconds=math.inf))
                self._put_back(batch)
                return False
            reply.body = body
            batch.pop(0).reply.set_result(reply)
        return True

    def _put_back(self, batch: list[_Job]) -> None:
        with self._changed:
            self._waiting += batch
        batch.clear()

    @contextmanager
    def _process(self) -> Iterator[tuple["subprocess.Popen[bytes]", socket.socket, BinaryIO]]:
        engine = find_spec("quickjs")
        assert engine
        packages = Path(engine.origin or "").parent.parent
        command = [sys.executable, "-I", "-S", sandbox.__file__, packages, self.seconds, self._niceness]
        with ExitStack() as held:
            ours, theirs = (held.enter_context(each) for each in socket.socketpair())
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                cwd="/",
                # So that Ctrl-C leaves it to finish a draining worker's jobs. Not a session of its own, to
                # which Linux would give a full share of the CPU whatever its niceness.
                process_group=0,
            )
            held.callback(process.wait)
            held.callback(process.kill)
            theirs.close()
            ours.settimeout(_SILENT_SECONDS)
            source = held.enter_context(ours.makefile("rb"))
            sandbox.read_frame(source)
            yield process, ours, source
