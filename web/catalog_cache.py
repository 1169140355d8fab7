"""Keeps what is costly to make from the catalog, until the catalog changes."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress

from cachetools import LRUCache

from dispatcher.db import shares
from dispatcher.operations.catalog import catalog
from dispatcher.web.context import services


class CatalogCache:
    """Makes each body once for each state of each environment's catalog, and one at a time.

    So however many ask, they take the time and the memory of one, and delay no other customer.
    """

    def __init__(self, most_bytes: int) -> None:
        # It would reject what is larger than itself, and that is the most costly to make again.
        self._bodies: LRUCache[Hashable, bytes] = LRUCache(
            most_bytes, lambda body: min(len(body), most_bytes // 2)
        )
        self._lock = threading.Lock()

    def get(self, environment: str, name: Hashable, make: Callable[[], bytes]) -> bytes:
        key = (services(), environment, catalog.edition(services(), environment), name)
        with suppress(KeyError):
            return self._bodies[key]
        # It is made for everyone, so not behind the other requests of the customer who asked first.
        with self._lock, shares.borrowing_as(shares.Borrower(shares.GENERAL, self)):
            if key not in self._bodies:
                self._bodies[key] = make()
            return self._bodies[key]
