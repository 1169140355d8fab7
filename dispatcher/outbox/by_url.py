"""The forwarder's way into the product's database when it is given a URL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Engine, LargeBinary, Text, create_engine, exc, func, inspect, select

from dispatcher.common import database_urls
from dispatcher.common.errors import Misconfigured, outage_reason
from dispatcher.outbox import transactions
from dispatcher.outbox.forwarder import Waiting

SETTING = "DISPATCHER_OUTBOX_DATABASE_URL"
OUTBOX = transactions.own_table()
_IS_WAITING = OUTBOX.c.rejection.is_(None)
_WAITING = select(OUTBOX.c.position).where(_IS_WAITING).order_by(OUTBOX.c.position)


class SqlOutbox:
    outages: tuple[type[Exception], ...] = (exc.DBAPIError,)

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # SQLite stores text that is not UTF-8, and reading it as text would fail the whole batch.
        self._event = OUTBOX.c.event.cast(LargeBinary() if engine.dialect.name == "sqlite" else Text())

    def sizes(self, limit: int) -> Sequence[tuple[int, int]]:
        with self._engine.connect() as connection:
            found = connection.execute(_WAITING.add_columns(func.length(self._event)).limit(limit))
            return [(position, size) for position, size in found]

    def read(self, positions: Sequence[int]) -> Sequence[Waiting]:
        whole = _WAITING.add_columns(OUTBOX.c.id, self._event).where(OUTBOX.c.position.in_(positions))
        with self._engine.connect() as connection:
            return [Waiting(*row) for row in connection.execute(whole)]

    def delete(self, some: Sequence[Waiting]) -> None:
        with self._engine.begin() as connection:
            connection.execute(OUTBOX.delete().where(*_exactly(some)))

    def reject(self, row: Waiting, reason: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(OUTBOX.update().where(*_exactly([row])).values(rejection=reason))

    def disconnect(self) -> None:
        self._engine.dispose()

    def list_rejected(self) -> Iterator[dict[str, Any]]:
        statement = select(*OUTBOX.c["position", "id", "rejection"]).where(~_IS_WAITING)
        with self._engine.connect() as connection:
            yield from map(dict, connection.execute(statement.order_by(OUTBOX.c.position)).mappings())

    def retry_rejected(self, event_ids: Sequence[str]) -> int:
        """Without ids, all of them."""
        chosen = [OUTBOX.c.id.in_(event_ids)] if event_ids else []
        with self._engine.begin() as connection:
            return connection.execute(
                OUTBOX.update().where(~_IS_WAITING, *chosen).values(rejection=None)
            ).rowcount


@contextmanager
def opened(url: str) -> Iterator[SqlOutbox]:
    """The product's database as it is: none of its settings is changed, and nothing is created."""
    engine = _create_engine(url)
    try:
        if not inspect(engine).has_table(OUTBOX.name):
            raise Misconfigured(
                f"has no table {OUTBOX.name}. Declare it with `outbox.table(metadata)`, or add"
                " `dispatcher.outbox.django` to INSTALLED_APPS, and migrate.",
                field=SETTING,
            )
        yield SqlOutbox(engine)
    except exc.DBAPIError as error:
        raise Misconfigured(f"cannot be used: {outage_reason(error)}", field=SETTING) from None
    finally:
        engine.dispose()


def _create_engine(url: str) -> Engine:
    try:
        parsed = database_urls.parse(url.strip())
        if parsed.drivername == "sqlite" and not Path(parsed.database or "").is_file():
            raise Misconfigured(f"names {parsed.database}, which is not a file.", field=SETTING)
        if parsed.get_backend_name() != "postgresql":
            return create_engine(parsed, hide_parameters=True)
        from dispatcher.common import postgres

        create = partial(create_engine, hide_parameters=True, connect_args={"prepare_threshold": None})
        return postgres.engine(create, parsed, settings={})
    except ImportError as error:
        raise Misconfigured(f"needs the driver {error.name}. Install it.", field=SETTING) from None
    except (exc.ArgumentError, ValueError):
        raise Misconfigured(
            "must be your product's database, such as postgres://user@host/name.", field=SETTING
        ) from None


def _exactly(some: Sequence[Waiting]) -> list[ColumnElement[bool]]:
    return [OUTBOX.c.position.in_([row.position for row in some]), OUTBOX.c.id.in_([row.id for row in some])]
