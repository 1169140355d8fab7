"""The real worker, but its signing step raises now and then. `--no-reconciler` turns the sweep off."""

from gevent import monkey

monkey.patch_all()

import random  # noqa: E402
import sys  # noqa: E402
from typing import Any  # noqa: E402

from dispatcher.cli import main  # noqa: E402
from dispatcher.destinations.interface import Message  # noqa: E402
from dispatcher.engine import send  # noqa: E402
from dispatcher.worker import reconciler  # noqa: E402

chance = random.Random(sys.argv[1])
sign = send.sign


class InjectedBugError(Exception):
    pass


def unreliable_sign(*arguments: Any) -> Message:
    if chance.random() < 0.002:
        raise InjectedBugError
    return sign(*arguments)


send.sign = unreliable_sign
if "--no-reconciler" in sys.argv:
    reconciler.sweep = lambda services: []
main(["worker"])
