from functools import cache
from importlib.metadata import version


@cache
def release() -> str:
    """The installed version. It is kept, so a process goes on naming its own after a newer is installed."""
    return version("webhook-dispatcher")
