"""How a process ends."""

import ctypes
import signal
import sys
import threading

_PR_SET_PDEATHSIG = 1
# Hosting platforms send SIGKILL 30 seconds after SIGTERM.
DRAIN_SECONDS = 25
# Set once this process takes no more requests, so that those which only wait can end.
stopping = threading.Event()


def stop_signals() -> list[int]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([] if is_under_nohup else [signal.SIGHUP])]


def end_with_parent() -> None:
    """So that even a parent that is killed outright leaves nothing running."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
