"""Long polls. They hold no connection: Redis announces what is new, and a periodic query finds the rest."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial

from redis import RedisError
from sqlalchemy import and_, bindparam, case, or_, select

from dispatcher.common import clock, logs
from dispatcher.common.errors import NotFound, Overloaded, Throttled, Unauthenticated, Unavailable
from dispatcher.common.logs import log
from dispatcher.contract.consuming import Poll
from dispatcher.db.columns import Timestamp
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.isolation import isolating, successes
from dispatcher.db.records import Record
from dispatcher.db.rows import EXISTING_ENDPOINT, Subscriber
from dispatcher.db.statements import among
from dispatcher.db.tables import deliveries, endpoints
from dispatcher.engine import schedule, sending
from dispatcher.engine.access import Actor, find, for_polling
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints.polling import messages, tokens
from dispatcher.serving import server, shutdown
from dispatcher.views import Messages

_MOST_OF_A_CUSTOMER = 250
_SWEEP_SECONDS, _SWEEP_SECONDS_WITHOUT_REDIS = 2.0, 0.25
# Then it subscribes afresh, since a connection can die without a word.
_LISTENING_SECONDS = 60
_NOTE_ASKING_EVERY = 1.9
# Long waits end on a common beat. Idle consumers then come again together, and share their queries.
_LONG_SECONDS, _BEAT_SECONDS = 10, 2.5

_now = bindparam("now", type_=Timestamp())
_any_due = select(deliveries.c.id).where(schedule.IS_AVAILABLE).correlate(endpoints).limit(1)
_HAS_MESSAGE = and_(
    endpoints.c.status == "active",
    ~sending.IS_PAUSED,
    case(
        (endpoints.c.ordered, _any_due.where(deliveries.c.id == schedule.FIRST_IN_LINE).scalar_subquery()),
        else_=_any_due.where(deliveries.c.endpoint_id == endpoints.c.id)
        .order_by(deliveries.c.next_attempt_at)
        .scalar_subquery(),
    ).is_not(None),
)


class _Glance(Record, frozen=True):
    table = endpoints
    computed = {"has_message": _HAS_MESSAGE}

    id: str
    status: str
    paced_until: datetime | None
    has_message: bool


_GLANCE = _Glance.select().where(among(endpoints.c.id, "endpoints"), EXISTING_ENDPOINT)
_WITH_NEWS = select(endpoints.c.id).where(
    among(endpoints.c.id, "endpoints"), or_(endpoints.c.status.in_(["disabled", "deleted"]), _HAS_MESSAGE)
)
# Not a row that is locked: it is being polled this very moment, and will be noted again.
_unlocked = (
    select(endpoints.c.id)
    .where(among(endpoints.c.id, "endpoints"))
    .with_for_update(key_share=True, skip_locked=True)
)
_NOTE_ASKING = endpoints.update().where(endpoints.c.id.in_(_unlocked.correlate(None))).values(polled_at=_now)


class Polls:
    """One for each web process. Its two threads start with the first poll."""

    def __init__(self, services: Services, gather: Callable[[], object]) -> None:
        self._services = services
        self._holder_of = GroupCommit(partial(tokens.holders, services), gather=gather)
        self._glance_at = GroupCommit(self._glance, gather=gather)
        self._lock = threading.Lock()
        # By endpoint, the longest waiting first.
        self._bells: dict[str, dict[threading.Event, None]] = {}
        self._counts: Counter[str] = Counter()
        self._waiting = 0
        self._asked: set[str] = set()
        self._is_started = self._is_listening = False

    def authenticate(self, token: str) -> Actor:
        if actor := self._holder_of(token):
            return actor
        raise Unauthenticated(
            "This poll token is unknown or has been replaced, its endpoint was deleted, or the API key or"
            " account through which it was made has ended. Make a new token."
        )

    def poll(self, actor: Actor, endpoint_id: str, wanted: Poll, is_awaited: Callable[[], bool]) -> Messages:
        """After a wait, `is_awaited` says whether the caller is still there, or raises for a dead key."""
        reader, end = for_polling(actor, endpoint_id), time.monotonic() + wanted.wait
        if wanted.wait >= _LONG_SECONDS:
            end -= end % _BEAT_SECONDS
        customer = actor.customer if actor.endpoint else self._owner(reader, endpoint_id)
        with self._in_line(endpoint_id, customer or "") as bell:
            while True:
                bell.clear()
                pause = self._pause_before_message(endpoint_id)
                if pause == 0 and (found := messages.hand_out(self._services, actor, endpoint_id, wanted)):
                    bell.set()  # There may be more, for the next in line.
                    return Messages(found)
                left = end - time.monotonic()
                is_paced = bool(pause and pause < left)
                if (
                    shutdown.stopping.is_set()
                    or left <= 0
                    or not (bell.wait(pause if is_paced else left) or is_paced)
                ):
                    return Messages([])
                if not is_awaited():
                    return Messages([])

    def _owner(self, reader: Actor, endpoint_id: str) -> str:
        with self._services.database.read() as connection:
            endpoint = find(connection, reader, Subscriber, endpoint_id, EXISTING_ENDPOINT)
        tokens.require_polled(endpoint.kind)
        return endpoint.customer_id

    def _pause_before_message(self, endpoint_id: str) -> float | None:
        """None if there is no message. It takes no lock, and most looks end here."""
        seen, now = self._glance_at(endpoint_id), clock.now()
        if seen is None:
            raise NotFound("There is no such endpoint.")
        messages.refuse_if_stopped(seen.status)
        return max(((seen.paced_until or now) - now).total_seconds(), 0) if seen.has_message else None

    def _glance(self, endpoint_ids: list[str]) -> list[_Glance | None]:
        with self._services.database.read() as connection:
            found = _Glance.all(connection, _GLANCE, {"endpoints": endpoint_ids, "now": clock.now()})
        return list(map({each.id: each for each in found}.get, endpoint_ids))

    @contextmanager
    def _in_line(self, endpoint_id: str, customer: str) -> Iterator[threading.Event]:
        bell = threading.Event()
        with self._lock:
            if self._counts[customer] >= _MOST_OF_A_CUSTOMER:
                raise Throttled(
                    f"{_MOST_OF_A_CUSTOMER} polls of this customer are waiting already. Use fewer consumers."
                )
            if self._waiting >= server.MOST_LONG_POLLS:
                raise Overloaded("Too many polls are waiting. Try again shortly.")
            self._bells.setdefault(endpoint_id, {})[bell] = None
            self._counts[customer] += 1
            self._waiting += 1
            self._asked.add(endpoint_id)
            starts, self._is_started = not self._is_started, True
        for loop in (self._listen, self._sweep) if starts else ():
            threading.Thread(target=loop, daemon=True).start()
        try:
            yield bell
        finally:
            with self._lock:
                del self._bells[endpoint_id][bell]
                if not self._bells[endpoint_id]:
                    del self._bells[endpoint_id]
                self._counts[customer] -= 1
                if not self._counts[customer]:
                    del self._counts[customer]
                self._waiting -= 1
                self._asked.add(endpoint_id)
            if bell.is_set():
                self._ring([endpoint_id])

    def _ring(self, endpoint_ids: list[str], *, for_all: bool = False) -> None:
        """For the first in each line, who passes it on. Or all would queue for the endpoint's lock."""
        with self._lock:
            for line in filter(None, map(self._bells.get, endpoint_ids)):
                for bell in line if for_all else [next(iter(line))]:
                    bell.set()

    def _listen(self) -> None:
        while True:
            try:
                for endpoint_ids in self._services.queues.hear_of_polled(_LISTENING_SECONDS):
                    self._is_listening = True
                    self._ring(endpoint_ids)
            except RedisError:
                self._is_listening = False
                time.sleep(1)

    def _sweep(self) -> None:
        noted_at = 0.0
        while True:
            time.sleep(_SWEEP_SECONDS if self._is_listening else _SWEEP_SECONDS_WITHOUT_REDIS)
            try:
                with suppress(Unavailable):
                    self._ring_for_news(list(self._bells))
                    if self._asked and time.monotonic() - noted_at > _NOTE_ASKING_EVERY:
                        noted_at = time.monotonic()
                        self._note_asking()
            except Exception as error:
                log.error("request_fault", route="poll", **logs.fault(error))

    def _ring_for_news(self, watched: list[str]) -> None:
        def look(endpoint_ids: list[str]) -> list[str | None]:
            with self._services.database.read() as connection:
                found = set(connection.scalars(_WITH_NEWS, {"endpoints": endpoint_ids, "now": clock.now()}))
            return [each if each in found else None for each in endpoint_ids]

        if shutdown.stopping.is_set():
            self._ring(watched, for_all=True)
        elif watched:
            self._ring(list(filter(None, successes(isolating(look, watched), watched, "endpoint_id"))))

    def _note_asking(self) -> None:
        with self._lock:
            asked, self._asked = self._asked, set()
        with self._services.database.write_once() as connection:
            connection.execute(_NOTE_ASKING, {"endpoints": asked, "now": clock.now()})
