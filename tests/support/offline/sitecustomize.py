"""Stands in for DNS in the processes that tests start, so that no look-up leaves the machine.

`*.loopback.test` is 127.0.0.1. The JSON file in TEST_HOSTS gives other names a list of addresses, or
"never" for a look-up that hangs. The rest are not found.
"""

import _socket
import json
import os
from pathlib import Path
from time import sleep

_system = _socket.getaddrinfo


def _addresses(name):
    if name == "localhost" or name.endswith(".loopback.test"):
        return ["127.0.0.1"]
    hosts = Path(os.environ.get("TEST_HOSTS", ""))
    found = json.loads(hosts.read_text()).get(name, [name]) if hosts.is_file() else [name]
    while found == "never":
        sleep(60)
    return found


def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
    names = _addresses(host.decode() if isinstance(host, bytes) else host) if host else [host]
    flags |= _socket.AI_NUMERICHOST
    return [each for name in names for each in _system(name, port, family, type, proto, flags)]


_socket.getaddrinfo = getaddrinfo
