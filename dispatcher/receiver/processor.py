"""Runs handlers on stored events, one at a time, so that a crash is blamed on the right one."""

import inspect
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

from opentelemetry.trace import SpanKind, StatusCode
from sqlalchemy import Connection
from sqlalchemy.orm import Session

from dispatcher.common import backoff, clock, ids, tracing
from dispatcher.common.errors import Unavailable
from dispatcher.common.logs import error_fields, log
from dispatcher.common.settings import Settings
from dispatcher.contract.environments import public_id
from dispatcher.db.database import Database
from dispatcher.receiver import failures, prefetch
from dispatcher.receiver.claims import Claimed, Claims
from dispatcher.receiver.inbox import Inbox
from dispatcher.receiver.metrics import ReceiverMetrics
from dispatcher.receiver.prefetch import Prefetch
from dispatcher.receiver.router import Event, PermanentFailure, Router
from dispatcher.receiver.settings import InboxSettings

_MAX_CRASHES = 3
_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 0.5
_NOTE_SECONDS = 5
_EXPIRY_SECONDS = 60


class _LostClaim(Exception):
    """The lease ran out and another processor has the event, so this one's writes must not commit."""


class _HandlerSession(Session):
    """Joins the processor's transaction at its first statement. Until then SQLite is free to receive."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        # A handler's own commit() and rollback() then reach only a savepoint.
        super().__init__(join_transaction_mode="create_savepoint")
        self._connect = connect

    def get_bind(self, *_: Any, **__: Any) -> Connection:
        return self._connect()


class Processor:
    """`on_overrun` is called from another thread when a handler outlasts its timeout."""

    def __init__(
        self,
        router: Router,
        database: Database,
        metrics: ReceiverMetrics,
        sources: Iterable[str],
        settings: Settings,
        should_stop: Callable[[], bool],
        name: str | None = None,
        on_overrun: Callable[[], object] = lambda: None,
    ) -> None:
        self._router = router
        self._database = database
        self._metrics = metrics
        self._settings = settings
        self._inbox_settings = InboxSettings.from_env()
        self._should_stop = should_stop
        self._on_overrun = on_overrun
        self._claims = Claims(database, name or ids.new("proc"), sources, settings.lease)
        self._tick_seconds = min(settings.lease, self._inbox_settings.handler_timeout) / 4
        # The inbox id of the event whose handlers are running, and when they time out.
        self._running: tuple[str, float] | None = None
        self._holds_sqlite_lock = False
        self._next_expiry, self._expired_up_to = 0.0, ""
        self._prefetch_size = 1

    def run(self, burst: bool = False) -> None:
        finished = threading.Event()
        for task in (self._keep_lease, partial(self._watch_handler, threading.get_ident())):
            threading.Thread(target=task, args=[finished], daemon=True).start()
        try:
            with _maintenance("end_leases"):
                self._claims.end_leases()
            with _maintenance("heartbeat"):
                self._claims.report_alive()
            while not self._should_stop():
                try:
                    if self._step():
                        continue
                    if burst:
                        return
                    time.sleep(_POLL_SECONDS)
                except Unavailable:
                    if burst:
                        raise
                    time.sleep(_OUTAGE_SECONDS)
        finally:
            finished.set()
            with _maintenance("heartbeat"):
                self._claims.report_alive(False)
            self._metrics.flush()

    def _step(self) -> bool:
        if time.monotonic() >= self._next_expiry:
            self._expire()
        prefetched = Prefetch(self._claims, self._prefetch_size)
        if not prefetched:
            return False
        # A handler that turns out slow must not keep the other prefetched events waiting.
        timer = threading.Timer(prefetch.SECONDS, self._settle_meanwhile, [prefetched])
        timer.daemon = True
        if len(prefetched) > 1:
            timer.start()
        try:
            for row in prefetched:
                self._attempt(row, prefetched)
                if self._should_stop():
                    break
            self._prefetch_size = prefetched.next_size()
        finally:
            timer.cancel()
            self._retry_on_outage(prefetched.settle)
        return True

    def _expire(self) -> None:
        """One chunk between two prefetches, until none is left."""
        after_id, self._expired_up_to = self._expired_up_to, ""
        with _maintenance("retention"):
            before = clock.after(-self._inbox_settings.retention_days * 86400)
            self._expired_up_to = Inbox(self._database).expire(before, after_id)
        self._next_expiry = time.monotonic() + (0 if self._expired_up_to else _EXPIRY_SECONDS)

    def _settle_meanwhile(self, prefetched: Prefetch) -> None:
        if not self._holds_sqlite_lock:
            with suppress(Exception):  # `_step` tries again, and raises.
                prefetched.settle()

    def _attempt(self, row: Claimed, prefetched: Prefetch) -> None:
        event, started = _event(row), time.perf_counter()
        failure: dict[str, Any] = {}
        is_stored = True
        with tracing.span("process webhook", SpanKind.CONSUMER, row.traceparent) as span:
            self._running = (row.id, time.monotonic() + self._inbox_settings.handler_timeout)
            try:
                if row.crashes >= _MAX_CRASHES:
                    raise PermanentFailure(f"It was given up on after {row.abandoned_attempts()}.")
                state, is_stored = self._handle(row, event)
            except _LostClaim:
                state = "superseded"
            except (Exception, SystemExit) as error:
                cause = (error.__cause__ if isinstance(error, Unavailable) else None) or error
                failure = error_fields(cause)
                span.set_status(StatusCode.ERROR)
                state = self._record_failure(row, cause)
            finally:
                if not self._running:  # It timed out, but has ended after all.
                    self._claims.remove_timeout_note(row.id)
                self._running, self._holds_sqlite_lock = None, False
            span.set_attributes(
                {f"webhook.{name}": str(value) for name, value in _log_fields(event, state).items()}
            )
        report = partial(self._report, event, time.perf_counter() - started, failure)
        if is_stored:
            report(state)
        else:
            prefetched.record(row, state, report)

    def _report(self, event: Event, seconds: float, failure: dict[str, Any], state: str) -> None:
        if state in ("processed", "ignored", "retried", "dead"):
            self._metrics.count(state, event.source)
        if state == "processed":
            self._metrics.observe("process_seconds", seconds, event.source, event.type)
        write = log.warning if failure else log.info
        write("webhook_processed", **_log_fields(event, state), duration_ms=round(seconds * 1000), **failure)

    def _handle(self, row: Claimed, event: Event) -> tuple[str, bool]:
        """The new status, and whether it is stored: with the handlers' writes, if any, in one commit."""
        handlers = self._router.handlers(event)
        status = "processed" if handlers else "ignored"
        with ExitStack() as transaction:

            @cache
            def connect() -> Connection:
                connection = transaction.enter_context(self._database.write())
                self._holds_sqlite_lock = self._database.is_sqlite
                if not connection.in_transaction():
                    connection.begin()  # Or the session would begin it, and then own the commit.
                return connection

            with _HandlerSession(connect) as session:
                for handler in handlers:
                    if inspect.isawaitable(handler(event, session)):
                        raise PermanentFailure("The handler returned an awaitable, which nothing awaits.")
                    session.commit()  # Or the next handler's rollback() would undo this one's writes.
            if not connect.cache_info().currsize:
                return status, False
            if not self._claims.finish(connect(), row, status):
                raise _LostClaim
        return status, True

    def _record_failure(self, row: Claimed, error: BaseException) -> str:
        settings = self._settings
        state, wait = "dead", None
        if row.attempts < settings.retry_attempts and not isinstance(error, PermanentFailure):
            state = "retried"
            wait = backoff.delay(row.attempts, settings.retry_base, settings.retry_factor, settings.retry_cap)
        try:
            is_ours = self._claims.fail(row, failures.describe(error, Processor._handle), wait)
        except Unavailable:
            # The outage is no error of the event's, so the event is given back as if it had not begun.
            self._running = None
            self._retry_on_outage(partial(self._claims.settle, finished=[], not_begun=[row]))
            return "interrupted"
        return state if is_ours else "superseded"

    def _retry_on_outage(self, write: Callable[[], object]) -> None:
        while True:
            with suppress(Unavailable):
                write()
                return
            if self._should_stop():
                return
            time.sleep(_OUTAGE_SECONDS)

    def _keep_lease(self, finished: threading.Event) -> None:
        while not finished.wait(self._tick_seconds):
            # Then nobody can write: neither another processor's claim nor this renewal.
            if self._holds_sqlite_lock:
                continue
            with _maintenance("heartbeat"):
                self._claims.report_alive()
            if running := self._running:
                with _maintenance("renew_lease"):
                    self._claims.renew(running[0])

    def _watch_handler(self, thread_id: int, finished: threading.Event) -> None:
        """In a thread that never writes, since a write may be waiting for the stuck handler's own lock."""
        while not finished.wait(self._tick_seconds):
            inbox_id, deadline = self._running or (None, math.inf)
            if time.monotonic() > deadline:
                log.error("webhook_handler_timed_out", inbox_id=inbox_id)
                self._running = None
                noting = threading.Thread(target=self._note_timeout, args=[thread_id, inbox_id], daemon=True)
                noting.start()
                noting.join(_NOTE_SECONDS)
                self._on_overrun()

    def _note_timeout(self, thread_id: int, inbox_id: str) -> None:
        with _maintenance("note_timeout"):
            place = failures.where_stuck(thread_id, Processor._handle)
            self._claims.leave_timeout_note(inbox_id, self._inbox_settings.handler_timeout, place)


@contextmanager
def _maintenance(task: str) -> Iterator[None]:
    """Its failure stops neither the other tasks nor the handlers."""
    try:
        yield
    except Unavailable:
        pass
    except Exception as error:
        log.error("webhook_maintenance_failed", task=task, **error_fields(error))


def _log_fields(event: Event, state: str) -> dict[str, Any]:
    names = ("source", "tenant", "delivery_id", "type", "inbox_id", "correlation_id")
    known = {name: value for name in names if (value := getattr(event, name))}
    return {"state": state, "event_id": event.id, "attempt": event.attempt, **known}


def _event(row: Claimed) -> Event:
    return Event(
        id=row.event_id,
        type=row.type,
        source=row.source,
        tenant=public_id(row.tenant) or None,
        delivery_id=row.delivery_id,
        inbox_id=row.id,
        correlation_id=row.correlation_id,
        received_at=ids.created_at(row.id),
        attempt=row.attempts,
        headers=row.headers,
        body=row.body,
    )
