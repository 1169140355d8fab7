"""The kinds of destination, each imported when it is first used."""

from pkgutil import resolve_name

from dispatcher.base.errors import Unavailable
from dispatcher.base.settings import Settings
from dispatcher.destinations.seam import Destination

DEFAULT = "http"
KINDS = {
    "http": "dispatcher.destinations.http.destination:Http",
}


def named(kind: str) -> type[Destination]:
    if kind not in KINDS:
        raise Unavailable(f"Endpoints of the kind `{kind}` need a newer release.")
    destination: type[Destination] = resolve_name(KINDS[kind])
    return destination


class Destinations(dict[str, Destination]):
    """One worker's, by kind."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self[DEFAULT] = named(DEFAULT)(settings)  # Now, so that a wrong setting stops the start.

    def __missing__(self, kind: str) -> Destination:
        return self.setdefault(kind, named(kind)(self._settings))
