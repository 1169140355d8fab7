"""The program behind forking.py. Its argument is the path of its socket, whose name is its kind."""

import gc
import importlib
import json
import os
import pkgutil
import socket
import sys
import warnings
from contextlib import suppress
from posix import close, fork, waitpid  # gevent replaces those in `os`.
from select import select
from socket import socket as plain_socket

ADDRESS = sys.argv[1]
PACKAGES = {"gevent": ["web", "worker", "serving"], "plain": ["cli", "client", "receiver"]}
MODULES = {
    "gevent": ["dispatcher.destinations.http.destination", "gevent.server"],
    "plain": ["alembic.command", "dispatcher.outbox.forwarder"],
}
COMMON = ["dispatcher.cli", "psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"]


def preload(kind):
    if kind == "gevent":
        importlib.import_module("gevent.monkey").patch_all()
    for name in (*PACKAGES[kind], "operations"):
        package = importlib.import_module(f"dispatcher.{name}")
        for module in pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    for name in (*MODULES[kind], *COMMON):
        importlib.import_module(name)
    share_compiled_templates()
    gc.freeze()


def share_compiled_templates():
    """Each web process would otherwise compile them again, which costs more than the rest of its start."""
    from flask import Flask
    from jinja2 import FileSystemBytecodeCache

    Flask.jinja_options = {"bytecode_cache": FileSystemBytecodeCache(os.path.dirname(ADDRESS))}


def accept_until_forked():
    """Returns only in a child."""
    listener = plain_socket(socket.AF_UNIX)
    listener.bind(ADDRESS)
    listener.listen(100)
    while sys.stdin not in select([listener, sys.stdin], [], [])[0]:
        line = plain_socket(fileno=listener._accept()[0])
        if not fork():
            listener.close()
            return line
        line.close()
        with suppress(ChildProcessError):
            while waitpid(-1, os.WNOHANG)[0]:
                pass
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
