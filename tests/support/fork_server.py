"""The program behind forking.py. Its argument is the path of its socket, whose name is its kind."""

import _signal
import gc
import importlib
import json
import os
import pkgutil
import socket
import sys
import warnings
from posix import close, fork, waitpid  # gevent replaces those in `os`.
from select import select
from socket import socket as plain_socket

ADDRESS = sys.argv[1]
PRELOADED = {
    "gevent": [
        "dispatcher.worker.worker",
        "dispatcher.destinations.http.destination",
        "dispatcher.web.app",
    ],
    "plain": ["alembic.command", "dispatcher.cli.standalone", "dispatcher.outbox.forwarder"],
}


def preload(kind):
    if kind == "gevent":
        importlib.import_module("gevent.monkey").patch_all()
    else:
        for package in ("operations", "receiver"):
            found = importlib.import_module(f"dispatcher.{package}")
            PRELOADED[kind] += (
                each.name for each in pkgutil.walk_packages(found.__path__, f"{found.__name__}.")
            )
    for name in (*PRELOADED[kind], "dispatcher.cli", "psycopg", "gunicorn.app.base"):
        importlib.import_module(name)
    gc.freeze()


def accept_until_forked():
    """Returns only in a child."""
    listener = plain_socket(socket.AF_UNIX)
    listener.bind(ADDRESS)
    listener.listen(100)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    while sys.stdin not in select([listener, sys.stdin], [], [])[0]:
        line = plain_socket(fileno=listener._accept()[0])
        if not fork():
            listener.close()
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            return line
        line.close()
    sys.exit()


def become_command(line):
    """Forks again, since only a parent can learn an exit code."""
    streams = socket.recv_fds(line, 1, 3)[1]
    with line.makefile() as request:
        arguments, env, cwd = json.loads(request.readline())
    ready, is_ready = os.pipe()
    if child := fork():
        close(is_ready)
        os.read(ready, 1)  # Until it has a group of its own, it could not be killed by one.
        try:
            line.sendall(child.to_bytes(4))
            line.sendall(os.waitstatus_to_exitcode(waitpid(child, 0)[1]).to_bytes(4, signed=True))
        finally:
            os._exit(0)
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in (line.detach(), ready, is_ready, *streams):
        close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:1] = [cwd, *env.get("PYTHONPATH", "").split(os.pathsep)]
    sys.argv = ["dispatcher", *arguments]


# pytest's filters do not reach these processes.
warnings.filterwarnings("error", ".*deprecated", module="dispatcher")
preload(os.path.basename(ADDRESS))
become_command(accept_until_forked())
importlib.import_module("dispatcher.__main__")
