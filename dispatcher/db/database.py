"""Connections and transactions that behave the same on SQLite and PostgreSQL."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Literal, TypeVar

import tenacity
from sqlalchemy import URL, Connection, Engine, exc

from dispatcher.common import database_urls
from dispatcher.common.errors import Damaged, Locked, Misconfigured, Unavailable, outage_reason
from dispatcher.common.logs import log
from dispatcher.db import encrypted, engines, failures

T = TypeVar("T")

LOCKED_MESSAGE = "Another connection holds a lock in the database. Try again shortly."
_SHORT_LOCK_TIMEOUT = 0.05


class Database:
    """`check_connections` spends a round trip to replace a dead connection rather than fail once.

    PostgreSQL ends a transaction that sends nothing for `max_idle_in_transaction` seconds, and a
    statement that waits `lock_wait` seconds for a lock, which raises Locked.
    `prepared` names the connections whose statements all go by an index. They are planned once, for the
    benchmark row `latency`.
    """

    def __init__(
        self,
        url: str,
        *,
        check_connections: bool = True,
        max_idle_in_transaction: float | None = None,
        lock_wait: float | None = None,
        prepared: Literal["none", "writers", "all"] = "none",
        cipher: encrypted.Cipher | None = None,
    ) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self._readers = engines.for_sqlite(self.url, busy_timeout=engines.LOCK_WAIT_SECONDS)
            # SQLite's own wait would block a whole gevent process, so writers wait in Python.
            self._writers = engines.for_sqlite(self.url, busy_timeout=0)
            self._shared_writers = self._writers
        else:
            pool = partial(engines.for_postgres, self.url, check_connections)
            self._readers = pool(
                prepared == "all", lock_wait, max_idle_in_transaction, isolation_level="AUTOCOMMIT"
            )
            self._writers = pool(prepared != "none", lock_wait, max_idle_in_transaction)
            self._shared_writers = pool(prepared != "none", _SHORT_LOCK_TIMEOUT, max_idle_in_transaction)
        self._pools = self._readers, self._writers, self._shared_writers
        if cipher:
            encrypted.CIPHERS.update({each.dialect: cipher for each in self._pools})

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """No transaction: each statement sees what is committed at that moment."""
        with self._outages(), self._readers.connect() as connection:
            yield connection

    @contextmanager
    def write(self, *, short_lock_timeout: bool = False) -> Iterator[Connection]:
        """One transaction, synced to disk when the block ends. On SQLite it is the only writer.

        With `short_lock_timeout` it hardly waits for a lock, as suits work for many customers at once.
        """
        with self._outages(), self._begin(short_lock_timeout) as connection:
            yield connection
            connection.commit()

    def write_once(self) -> AbstractContextManager[Connection]:
        """For a write that is one statement on PostgreSQL, where it then needs no BEGIN and no COMMIT."""
        return self.write() if self.is_sqlite else self.read()

    def transact(self, work: Callable[[Connection], T], *, short_lock_timeout: bool = False) -> T:
        """`write`, run again if it loses a race: `work` must look before it inserts."""

        def once() -> T:
            with self.write(short_lock_timeout=short_lock_timeout) as connection:
                return work(connection)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(failures.lost_race),
            stop=tenacity.stop_after_attempt(10),
            wait=tenacity.wait_random(0, 0.01),
            reraise=True,
        )(once)

    def in_chunks(self, work: Callable[[Connection], object], most: float = math.inf) -> bool:
        """Repeats `work` while it returns something true, resting so that other writers can run.

        Returns whether it finished within `most` chunks.
        """
        while (most := most - 1) >= 0:
            started = time.monotonic()
            if not self.transact(work):
                return True
            time.sleep(min(time.monotonic() - started, 0.1) if most else 0)
        return False

    def require_primary(self) -> None:
        """Raises Unavailable unless it answers, and is no standby."""
        with self.read() as connection:
            asking = "PRAGMA query_only" if self.is_sqlite else "SHOW transaction_read_only"
            is_read_only = connection.exec_driver_sql(asking).scalar() in (1, "on")
        if is_read_only:
            self.close()
            raise Unavailable("The database is read-only, as a standby is. Try again shortly.")

    def close(self) -> None:
        """Drops the pooled connections. The next use opens new ones."""
        for pool in self._pools:
            pool.dispose()

    def _begin(self, short_lock_timeout: bool) -> Connection:
        pool = self._shared_writers if short_lock_timeout else self._writers
        return _lock_sqlite(pool) if self.is_sqlite else pool.connect()

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except exc.SQLAlchemyError as error:
            if not failures.is_outage(error):  # First, since a dying server uses the codes for damage.
                if not failures.is_damage(error):
                    raise
                log.error("database_damaged", reason=outage_reason(error))
                raise Damaged("The database cannot read or write some of its data.") from error
            if failures.code_of(error) == failures.LOCK_TIMEOUT:
                raise Locked(LOCKED_MESSAGE) from error
            if failures.code_of(error) == failures.READ_ONLY:
                self.close()
            log.warning("database_unavailable", reason=outage_reason(error))
            raise Unavailable("The database is unavailable. Try again shortly.") from error


def _parse(url: str) -> URL:
    with suppress(ValueError):
        parsed = database_urls.parse(url)
        is_file = parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:")
        if is_file or parsed.drivername == "postgresql+psycopg":
            return parsed
    raise Misconfigured("must look like postgres://user@host/name or sqlite:///path.db", field="DATABASE_URL")


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: failures.code_of(error).startswith("SQLITE_BUSY")),
    stop=tenacity.stop_after_delay(engines.LOCK_WAIT_SECONDS),
    wait=tenacity.wait_random(0.0005, 0.002),
    reraise=True,
)
def _lock_sqlite(engine: Engine) -> Connection:
    connection = engine.connect()
    try:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    except BaseException:
        connection.close()
        raise
    return connection
