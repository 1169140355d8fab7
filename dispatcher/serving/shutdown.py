"""How a process ends."""

import threading

# Hosting platforms send SIGKILL 30 seconds after SIGTERM.
DRAIN_SECONDS = 25
# Set once this process takes no more requests, so that those which only wait can end.
stopping = threading.Event()
