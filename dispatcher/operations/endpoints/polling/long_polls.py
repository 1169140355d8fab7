"""Long polls. They hold no connection: Redis announces what is new, and a periodic query finds the rest."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial

from redis import RedisError
from sqlalchemy import and_, bindparam, case, select

from dispatcher.common import clock, logs
from dispatcher.common.errors import NotFound, Overloaded, Throttled, Unauthenticated, Unavailable
from dispatcher.common.logs import log
from dispatcher.contract.consuming import Poll
from dispatcher.db.columns import Timestamp
from dispatcher.db.group_commit import GroupCommit
from dispatcher.db.isolation import isolating, successes
from dispatcher.db.records import Record
from dispatcher.db.statements import among
from dispatcher.db.tables import deliveries, endpoints
from dispatcher.engine import pausing, schedule
from dispatcher.engine.access import Actor, for_polling
from dispatcher.engine.services import Services
from dispatcher.operations.endpoints.polling import messages, tokens
from dispatcher.queues.endpoint_queues import ShardQueues
from dispatcher.serving import server, shutdown
from dispatcher.views import Messages

_MOST_OF_A_CUSTOMER = 250
_STOPPED = ("disabled", "deleted")
_SWEEP_SECONDS, _SWEEP_SECONDS_WITHOUT_REDIS = 2.0, 0.25
# Long waits end at the same moments, so that idle consumers return together and share their queries.
_LONG_SECONDS, _ALIGN_SECONDS = 10, 2.5

_now = bindparam("now", type_=Timestamp())
_any_due = select(deliveries.c.id).where(schedule.IS_AVAILABLE).correlate(endpoints).limit(1)
_HAS_MESSAGE = and_(
    endpoints.c.status == "active",
    ~pausing.IS_PAUSED,
    case(
        (endpoints.c.ordered, _any_due.where(deliveries.c.id == schedule.FIRST_IN_ORDER).scalar_subquery()),
        else_=_any_due.where(deliveries.c.endpoint_id == endpoints.c.id)
        .order_by(deliveries.c.next_attempt_at)
        .scalar_subquery(),
    ).is_not(None),
)


class _EndpointState(Record, frozen=True):
    table = endpoints
    computed = {"has_message": _HAS_MESSAGE}

    id: str
    status: str
    paced_until: datetime | None
    has_message: bool


_STATES = _EndpointState.select().where(among(endpoints.c.id, "endpoints"))
# A locked row is skipped: it is being polled right now, and that poll is recorded later.
_unlocked = (
    select(endpoints.c.id)
    .where(among(endpoints.c.id, "endpoints"))
    .with_for_update(key_share=True, skip_locked=True)
)
_RECORD_POLLS = endpoints.update().where(endpoints.c.id.in_(_unlocked.correlate(None))).values(polled_at=_now)


class Polls:
    """One for each web process. Concurrent polls share their queries, for `bench polls`."""

    def __init__(self, services: Services, gather: Callable[[], object]) -> None:
        self._services = services
        self._actor_of = GroupCommit(partial(tokens.holders, services), gather=gather)
        self._state_of = GroupCommit(self._read_states, gather=gather)
        self._lock = threading.Lock()
        # By endpoint, the longest waiting first.
        self._wakeups: dict[str, list[threading.Event]] = {}
        # One entry for each poll that is waiting.
        self._customers: list[str] = []
        self._polled: set[str] = set()
        self._is_started = False
        # Whether each shard of Redis is being listened to.
        self._is_listening: dict[ShardQueues, bool] = {}

    def authenticate(self, token: str) -> Actor:
        if actor := self._actor_of(token):
            return actor
        raise Unauthenticated(
            "This poll token is unknown or has been replaced, its endpoint was deleted, or the API key or"
            " account through which it was made has ended. Make a new token."
        )

    def poll(self, actor: Actor, endpoint_id: str, wanted: Poll, is_awaited: Callable[[], bool]) -> Messages:
        """After a wait, `is_awaited` says whether the caller is still there, or raises for a dead key."""
        reader, end = for_polling(actor, endpoint_id), time.monotonic() + wanted.wait
        if wanted.wait >= _LONG_SECONDS:
            end -= end % _ALIGN_SECONDS
        customer = reader.stored_customer()
        if not actor.endpoint:  # A poll token's endpoint was found when the token was authenticated.
            with self._services.database.read() as connection:
                customer = messages.find_polled(connection, actor, endpoint_id, lock=False).customer_id
        with self._waiting_at(endpoint_id, customer or "") as wakeup:
            while True:
                wakeup.clear()
                pause = self._seconds_until_message(endpoint_id)
                if pause == 0 and (found := messages.hand_out(self._services, actor, endpoint_id, wanted)):
                    wakeup.set()  # There may be more, for the next poll.
                    return Messages(found)
                left = end - time.monotonic()
                is_paced = bool(pause and pause < left)
                if shutdown.stopping.is_set() or left <= 0:
                    return Messages([])
                is_woken = wakeup.wait(pause if is_paced else left)
                if not (is_woken or is_paced) or not is_awaited():
                    return Messages([])

    def _seconds_until_message(self, endpoint_id: str) -> float | None:
        """None if there is no message. It takes no lock, so an idle poll is cheap."""
        state, now = self._state_of(endpoint_id), clock.now()
        if state is None or state.status == "deleted":
            raise NotFound("There is no such endpoint.")
        schedule.require_sendable(state.status)
        return max(((state.paced_until or now) - now).total_seconds(), 0) if state.has_message else None

    def _read_states(self, endpoint_ids: list[str]) -> list[_EndpointState | None]:
        with self._services.database.read() as connection:
            found = _EndpointState.all(connection, _STATES, {"endpoints": endpoint_ids, "now": clock.now()})
        return list(map({each.id: each for each in found}.get, endpoint_ids))

    @contextmanager
    def _waiting_at(self, endpoint_id: str, customer: str) -> Iterator[threading.Event]:
        wakeup = threading.Event()
        with self._lock:
            if self._customers.count(customer) >= _MOST_OF_A_CUSTOMER:
                raise Throttled(
                    f"{_MOST_OF_A_CUSTOMER} polls of this customer are waiting already. Use fewer consumers."
                )
            if len(self._customers) >= server.MOST_LONG_POLLS:
                raise Overloaded("Too many polls are waiting. Try again shortly.")
            self._wakeups.setdefault(endpoint_id, []).append(wakeup)
            self._customers.append(customer)
            self._polled.add(endpoint_id)
            is_first_poll, self._is_started = not self._is_started, True
        for loop in (self._start_listening, self._sweep) if is_first_poll else ():
            threading.Thread(target=loop, daemon=True).start()
        try:
            yield wakeup
        finally:
            with self._lock:
                self._wakeups[endpoint_id].remove(wakeup)
                if not self._wakeups[endpoint_id]:
                    del self._wakeups[endpoint_id]
                self._customers.remove(customer)
                self._polled.add(endpoint_id)
            if wakeup.is_set():
                self._wake([endpoint_id])

    def _wake(self, endpoint_ids: list[str], *, for_all: bool = False) -> None:
        """Only each endpoint's oldest poll, which wakes the next. Or all would queue for its row lock."""
        with self._lock:
            for waiting in filter(None, map(self._wakeups.get, endpoint_ids)):
                for wakeup in waiting if for_all else waiting[:1]:
                    wakeup.set()

    def _start_listening(self) -> None:
        while not self._is_listening:
            try:
                self._is_listening = dict.fromkeys(self._services.queues.shards(), False)
            except RedisError:
                time.sleep(1)
        for shard in self._is_listening:
            threading.Thread(target=self._listen, args=[shard], daemon=True).start()

    def _listen(self, shard: ShardQueues) -> None:
        while True:
            try:
                for endpoint_ids in shard.hear_of_polled():
                    self._is_listening[shard] = True
                    self._wake(endpoint_ids)
            except RedisError:
                self._is_listening[shard] = False
                time.sleep(1)

    def _sweep(self) -> None:
        while True:
            hears_all = self._is_listening and all(self._is_listening.values())
            time.sleep(_SWEEP_SECONDS if hears_all else _SWEEP_SECONDS_WITHOUT_REDIS)
            try:
                with suppress(Unavailable):
                    self._wake_ready(list(self._wakeups))
                    if self._polled:
                        self._record_polls()
            except Exception as error:
                log.error("request_fault", route="poll", **logs.error_fields(error))

    def _wake_ready(self, watched: list[str]) -> None:
        if shutdown.stopping.is_set():
            self._wake(watched, for_all=True)
        elif watched:
            states = filter(None, successes(isolating(self._read_states, watched), watched, "endpoint_id"))
            self._wake([each.id for each in states if each.has_message or each.status in _STOPPED])

    def _record_polls(self) -> None:
        with self._lock:
            polled, self._polled = self._polled, set()
        with self._services.database.write_once() as connection:
            connection.execute(_RECORD_POLLS, {"endpoints": polled, "now": clock.now()})
