"""Runs a WSGI app under gunicorn."""

import os
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from dispatcher.common.errors import Misconfigured
from dispatcher.serving.shutdown import DRAIN_SECONDS

_MOST_OPEN_FILES = 65536
_LONGEST_GATHERING = 0.025
MOST_LONG_POLLS = 5000
STATEMENT_SECONDS = 10


def allow_many_sockets() -> None:
    """The usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def until_idle() -> None:
    """Lets ready requests run first, for `bench emit`. A flood leaves no idle moment, so it is bounded."""
    import gevent

    with suppress(TimeoutError), gevent.Timeout(_LONGEST_GATHERING, TimeoutError):
        gevent.idle()


def has_hung_up(environ: WSGIEnvironment) -> bool:
    """Whether the client of a request that has been read has closed its connection."""
    if (client := environ.get("gunicorn.socket")) is None:
        return False
    timeout = client.gettimeout()
    try:
        client.settimeout(0)
        return not client.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    finally:
        client.settimeout(timeout)


def listen(host: str, port: int, setting: str = "PORT") -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
        # Connections inherit it as they arrive, and some arrive before gunicorn has set it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise Misconfigured(
            f"Cannot listen on {host}:{port}: {reason}. Set {setting} or DISPATCHER_HOST to another."
        ) from None


def run(make_app: Callable[[], WSGIApplication], listener: socket.socket, **options: Any) -> None:
    """Serves until a signal, then exits. `make_app` runs in each process; `options` are gunicorn's."""
    # gunicorn reads this as it is imported, and fails on a blank one. Our settings have read it already.
    os.environ.pop("WEB_CONCURRENCY", None)
    from gunicorn.app.base import BaseApplication

    from dispatcher.serving import idling, long_heads, uploads

    allow_many_sockets()
    options = {
        "worker_class": f"{long_heads.__name__}.Worker",
        "worker_connections": idling.MOST_IDLE + 2 * uploads.MOST_UNFINISHED + MOST_LONG_POLLS,
        "keepalive": idling.KEPT_SECONDS,
        "pre_request": uploads.guard,
        "post_request": uploads.release,
        "bind": f"fd://{listener.detach()}",
        "graceful_timeout": DRAIN_SECONDS,
        "loglevel": "error",  # Its warnings about a malformed request can quote a body.
        "control_socket_disable": True,
        # Forwarding headers are believed by DISPATCHER_TRUSTED_PROXIES alone.
        "forwarded_allow_ips": "",
        **options,
    }

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> WSGIApplication:
            return make_app()

    Server().run()
