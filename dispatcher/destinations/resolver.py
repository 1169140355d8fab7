"""Name look-ups that cannot stall each other.

The system's resolver blocks a thread, and no deadline frees it. So callers that ask for one name share
one look-up, and there are threads enough for hundreds of names to be stuck at once.
"""

import _socket
import socket
from contextlib import suppress
from ipaddress import ip_address

import gevent
from gevent.event import AsyncResult
from gevent.hub import Hub

MOST_LOOKUPS = 1000

_Answer = tuple[str, ...] | OSError
_in_progress: dict[tuple[Hub, str], "AsyncResult[_Answer]"] = {}


def resolve(host: str, timeout: float | None = None) -> tuple[str, ...]:
    """The host's addresses, best first. Raises OSError if there are none."""
    with suppress(ValueError):
        return (str(ip_address(host)),)
    hub = gevent.get_hub()
    if (lookup := _in_progress.get((hub, host))) is None:
        lookup = _in_progress[hub, host] = AsyncResult()
        gevent.spawn(_share_lookup, hub, host)
    response = lookup.wait(timeout)
    if response is None:
        raise TimeoutError(host)
    if isinstance(response, OSError):
        raise type(response)(*response.args)
    return response


def _share_lookup(hub: Hub, host: str) -> None:
    if hub.threadpool.maxsize < MOST_LOOKUPS:
        hub.threadpool.maxsize = MOST_LOOKUPS
    response: _Answer = OSError("the look-up could not be started")
    try:
        response = hub.threadpool.apply(_look_up, (host,))
    finally:
        _in_progress.pop((hub, host)).set(response)


def _look_up(host: str) -> _Answer:
    try:
        # `_socket` is the module that gevent does not patch.
        found = _socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    except OSError as error:
        return error
    return tuple(dict.fromkeys(str(address[0]) for *_, address in found))
