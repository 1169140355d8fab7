"""Name look-ups that cannot stall each other, so that one endpoint's slow DNS delays no other endpoint.

The system's resolver blocks a thread, and no deadline frees it. So callers that ask for one name share
one look-up, and there are threads enough for hundreds of names to be stuck at once.
"""

import _socket
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

import gevent
from gevent.hub import Hub
from gevent.util import wrap_errors

_MOST_LOOKUPS = 1000
_in_progress: dict[tuple[Hub, str], "gevent.Greenlet[..., Any]"] = {}


def resolve(host: str, timeout: float | None = None) -> tuple[str, ...]:
    """The host's addresses, best first. Raises OSError if there are none."""
    with suppress(ValueError):
        return (str(ip_address(host)),)
    hub = gevent.get_hub()
    if (lookup := _in_progress.get((hub, host))) is None:
        lookup = _in_progress[hub, host] = gevent.spawn(_look_up, hub, host)
    lookup.join(timeout)
    found = lookup.value or TimeoutError(host)
    if isinstance(found, OSError):
        raise type(found)(*found.args)  # A copy, since other callers raise it too.
    return tuple(dict.fromkeys(str(address[0]) for *_, address in found))


def _look_up(hub: Hub, host: str) -> Any:
    if hub.threadpool.maxsize < _MOST_LOOKUPS:
        hub.threadpool.maxsize = _MOST_LOOKUPS
    # `_socket` is the module that gevent does not patch. gevent would print an error that a thread raised.
    getaddrinfo = wrap_errors((OSError,), _socket.getaddrinfo)
    try:
        return hub.threadpool.apply(getaddrinfo, (host.encode(), None), {"type": socket.SOCK_STREAM})
    finally:
        del _in_progress[hub, host]
