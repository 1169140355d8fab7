"""Starts the dispatcher's commands by forking a process that has imported them already.

Importing is most of what a start costs, and the tests make hundreds. Each fork is a real process with its
own environment, folder, output and exit code. The children of `serve`, `demo` and honcho still start cold.
"""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.waiting import wait_for

# Names the folder of the servers' sockets. Without it, as in a benchmark, every start is cold.
FOLDER = "TEST_FORK_SERVERS"
_SERVER = Path(__file__).with_name("fork_server.py")


@contextlib.contextmanager
def servers(env):
    """One that gevent has patched, and one that it has not. Each ends when its input closes."""
    with tempfile.TemporaryDirectory(prefix="forks-") as folder, contextlib.ExitStack() as started:
        running = [
            started.enter_context(
                subprocess.Popen(
                    [sys.executable, _SERVER, f"{folder}/{kind}"], env=env, stdin=subprocess.PIPE
                )
            )
            for kind in ("gevent", "plain")
        ]

        def are_listening():
            assert all(each.poll() is None for each in running), "The dispatcher cannot be imported."
            return len(os.listdir(folder)) == len(running)

        wait_for(are_listening, timeout=120)
        os.environ[FOLDER] = folder
        yield


def start(command, *, stdin, stdout, stderr, **options):
    """Like Popen with a session of its own. The three streams are open files."""
    if not (FOLDER in os.environ and command[:3] == [sys.executable, "-m", "dispatcher"]):
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True, **options
        )
    return _Fork(command, [stdin, stdout, stderr], **options)


class _Fork:
    def __init__(self, command, streams, env, cwd=None):
        self.args, self.returncode = command, None
        self._line = socket.socket(socket.AF_UNIX)
        self._line.connect(
            f"{os.environ[FOLDER]}/{'gevent' if command[3:4] in (['web'], ['worker']) else 'plain'}"
        )
        socket.send_fds(self._line, [b"."], [each.fileno() for each in streams])
        self._line.sendall(json.dumps([command[3:], env, str(cwd or Path.cwd())]).encode() + b"\n")
        self.pid = self._read_number()

    def _read_number(self):
        return int.from_bytes(self._line.recv(4, socket.MSG_WAITALL), signed=True)

    def poll(self, timeout=0):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._line, select.POLLIN)
            if poller.poll(timeout and timeout * 1000):
                self.returncode = self._read_number()
                self._line.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
