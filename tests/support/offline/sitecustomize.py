"""Stands in for DNS in the processes that tests start, so that no look-up leaves the machine.

*.loopback.test   127.0.0.1
*.slow.test       never answers
*.private.test    10.0.0.1, which the guard refuses before any connection
others            as the JSON file in TEST_HOSTS says, or not found
"""

import _socket
import json
import os
from pathlib import Path
from time import sleep

_system = _socket.getaddrinfo


def _addresses(name):
    if name.endswith(".slow.test"):
        sleep(3600)
    if name == "localhost" or name.endswith(".loopback.test"):
        return ["127.0.0.1"]
    if name.endswith(".private.test"):
        return ["10.0.0.1"]
    hosts = Path(os.environ.get("TEST_HOSTS", ""))
    return json.loads(hosts.read_text()).get(name, [name]) if hosts.is_file() else [name]


def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
    names = _addresses(host.decode() if isinstance(host, bytes) else host) if host else [host]
    return [
        each
        for name in names
        for each in _system(name, port, family, type, proto, flags | _socket.AI_NUMERICHOST)
    ]


_socket.getaddrinfo = getaddrinfo
