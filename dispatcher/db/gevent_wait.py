"""Lets psycopg wait on gevent's own loop. The patched `poll` that it uses otherwise slows `bench cpu`."""

from functools import partial
from typing import Any

from gevent import socket
from psycopg.abc import PQGen
from psycopg.waiting import Wait

_WAITS = {Wait.R: socket.wait_read, Wait.W: socket.wait_write, Wait.RW: socket.wait_readwrite}


def install(connection: Any, _record: object) -> None:
    connection.wait = partial(_wait, connection.pgconn)


def _wait(pgconn: Any, steps: PQGen[Any]) -> Any:
    """Unlike psycopg's it takes no timeout, which only `notifies` needs, and cancels nothing on Ctrl-C."""
    try:
        wanted = next(steps)
        while True:
            _WAITS[wanted](pgconn.socket)
            wanted = steps.send(wanted)
    except StopIteration as finished:
        return finished.value
